# The Python tests look for it at ../tests/tools/probe, seen from the tools' folder.
executable('probe', 'probe.cpp', dependencies: ntx_dep, override_options: ['optimization=1'])
