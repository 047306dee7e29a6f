# The Python tests look for these in ../tests/tools, seen from the tools' folder.
executable('probe', 'probe.cpp', dependencies: ntx_dep, override_options: ['optimization=1'])
executable('specialised', 'specialised.cpp', dependencies: ntx_dep, override_options: ['optimization=1'])
