ntx_sources += files()
