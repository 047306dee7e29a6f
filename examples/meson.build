executable('generate', 'generate.cpp', dependencies: ntx_dep)
subdir('c')
