tool_dependencies = [ntx_dep, dependency('CLI11', include_type: 'system'), json_dep]
# Parsing arguments is not worth the optimiser's time.
light = ['optimization=1']
subdir('hub')

tool_common = static_library(
  'tool-common',
  ['common/tool.cpp', 'common/options.cpp', 'common/report.cpp', 'common/sampling_flags.cpp'],
  dependencies: tool_dependencies,
  override_options: light,
)

programs = {}
foreach name : ['batch', 'bench', 'convert', 'nvme', 'perplexity', 'plan', 'run', 'synth', 'tokenize']
  program = executable(
    'ntx-' + name,
    name + '.cpp',
    dependencies: [tool_dependencies, model_flags_dep],
    link_with: tool_common,
    override_options: name in ['batch', 'bench', 'plan', 'run'] ? light : [],
    install: true,
  )
  programs += {name: program}
endforeach

subdir('specialised')
