fs = import('fs')
cli_dep = dependency('CLI11', include_type: 'system')
tool_dependencies = [ntx_dep, cli_dep, json_dep]
# Parsing arguments is not worth the optimiser's time.
tool_options = ['optimization=1']

common = []
foreach f : ['common/tool.cpp', 'common/read_text.cpp', 'common/options.cpp', 'common/report.cpp']
  if fs.exists(f)
    common += f
  endif
endforeach
tool_common = static_library('tool-common', common, dependencies: tool_dependencies, override_options: tool_options)

foreach name : ['bench', 'convert', 'perplexity', 'plan', 'run', 'synth', 'tokenize']
  if fs.exists(name + '.cpp')
    executable('ntx-' + name, name + '.cpp', dependencies: tool_dependencies, link_with: tool_common, install: true)
  endif
endforeach
