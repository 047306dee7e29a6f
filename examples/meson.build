executable('generate', 'generate.cpp', dependencies: ntx_dep)
foreach name : ['batch', 'chat', 'speculate']
  executable(name, name + '.cpp', dependencies: [ntx_dep, json_dep], override_options: ['optimization=1'])
endforeach
subdir('custom_format')
subdir('custom_policies')
subdir('c')
