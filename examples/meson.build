examples = [executable('generate', 'generate.cpp', dependencies: ntx_dep, build_by_default: with_tests)]
foreach name : ['batch', 'chat', 'speculate']
  examples += executable(
    name,
    name + '.cpp',
    dependencies: [ntx_dep, json_dep],
    override_options: ['optimization=1'],
    build_by_default: with_tests,
  )
endforeach
subdir('custom_format')
subdir('custom_policies')
subdir('c')
alias_target('examples', examples)
