tool_dependencies = [ntx_dep, dependency('CLI11', include_type: 'system'), json_dep]
# Parsing arguments is not worth the optimiser's time.
light = ['optimization=1']

tool_common = static_library(
  'tool-common',
  ['common/tool.cpp', 'common/read_text.cpp', 'common/options.cpp', 'common/report.cpp'],
  dependencies: tool_dependencies,
  override_options: light,
)

foreach name : ['bench', 'convert', 'perplexity', 'plan', 'run', 'synth', 'tokenize']
  executable(
    'ntx-' + name,
    name + '.cpp',
    dependencies: tool_dependencies,
    link_with: tool_common,
    override_options: name in ['bench', 'plan', 'run'] ? light : [],
    install: true,
  )
endforeach
