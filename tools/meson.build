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

# These work with any Engine<>. A specialised build makes ntx-run, and the others when they are asked for.
engine_tools = ['batch', 'bench', 'perplexity', 'run']
general_tools = ['convert', 'nvme', 'plan', 'synth', 'tokenize']

programs = {}
foreach name : engine_tools + (specialised ? [] : general_tools)
  wanted = name == 'run' or not specialised
  program = executable(
    'ntx-' + name,
    name + '.cpp',
    dependencies: [tool_dependencies, model_flags_dep],
    link_with: tool_common,
    override_options: name in ['batch', 'bench', 'plan', 'run'] ? light : [],
    build_by_default: wanted,
    install: wanted,
  )
  programs += {name: program}
endforeach

if fetch_dep.found()
  executable('ntx-fetch', 'fetch.cpp', dependencies: [tool_dependencies, fetch_dep], link_with: tool_common,
             override_options: light, install: true)
endif
