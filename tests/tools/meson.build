# The Python tests look for this in ../tests/tools, seen from the tools' folder.
executable('probe', 'probe.cpp', dependencies: ntx_dep, override_options: ['optimization=1'])
