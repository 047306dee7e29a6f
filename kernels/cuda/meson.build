ntx_sources += files('absent.cpp')
