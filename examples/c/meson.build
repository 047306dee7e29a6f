add_languages('c', native: false)
executable('generate', 'generate.c', dependencies: ntx_c_dep)
