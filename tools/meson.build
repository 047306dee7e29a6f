tool_dependencies = [ntx_dep, dependency('CLI11', include_type: 'system'), json_dep]
# Parsing arguments is not worth the optimiser's time.
light = ['optimization=1']

subdir('chat')
subdir('hub')
subdir('serve')

# Most of a file's time goes to CLI11, nlohmann/json and the parts of ntx that it shares with its neighbours, so each of
# these groups is compiled as one unit. A program in a group has its main() in the namespace ntx_NAME, and the linker
# drops the others.
groups = {
  'chat-tools': {
    'sources': ['batch', 'chat', 'chat/input', 'chat/saved_chat'] + (serve_dep.found() ? ['serve', 'serve/status'] : []),
    'needs': serve_dep.found() ? [serve_dep] : [],
  },
  'engine-tools': {'sources': ['common/options', 'common/report', 'common/sampling_flags', 'perplexity', 'run']},
  'fetch-tool': {'sources': ['fetch', 'hub/fetch', 'hub/http'], 'needs': [fetch_dep]},
  # These link no kernels, and unlike the rest they are worth optimising.
  'file-tools': {
    'sources': ['common/convert_types', 'common/shape_header', 'convert', 'hub/conversion', 'synth'],
    'options': [],
  },
  'tool-common': {'sources': ['common/fetch_program', 'common/llama_flags', 'common/model_flags', 'common/tool']},
}
libraries = {}
foreach name, group : groups
  unit = configure_file(
    input: 'unit.cpp.in',
    output: name + '.cpp',
    configuration: {'sources': '.cpp"\n#include "'.join(group['sources']) + '.cpp'},
  )
  libraries += {
    name: static_library(
      name,
      unit,
      dependencies: [tool_dependencies, group.get('needs', [])],
      cpp_args: ['-ffunction-sections', '-fdata-sections'],
      override_options: group.get('options', light),
      pic: false,
      build_by_default: false,
    ),
  }
endforeach

# Each program's groups. These work with any Engine<>. A specialised build makes ntx-run, and the others when they are
# asked for.
tools = {'batch': ['chat-tools', 'engine-tools'], 'chat': ['chat-tools', 'engine-tools']}
tools += {'bench': ['engine-tools'], 'perplexity': ['engine-tools'], 'run': ['engine-tools']}
tools += fetch_dep.found() ? {'fetch': ['fetch-tool', 'file-tools']} : {}
tools += serve_dep.found() ? {'serve': ['chat-tools', 'engine-tools']} : {}
if not specialised
  tools += {'convert': ['file-tools'], 'synth': ['file-tools']}
  tools += {'nvme': [], 'tokenize': [], 'plan': ['engine-tools', 'file-tools']}
endif

programs = {}
foreach name, own_groups : tools
  if name in ['bench', 'nvme', 'plan', 'tokenize']
    main = name + '.cpp'
  elif name == 'chat'
    main = []  # chat_dep has it.
  else
    main = configure_file(input: 'main.cpp.in', output: name + '-main.cpp', configuration: {'name': name})
  endif
  linked = []
  foreach group : own_groups + ['tool-common']
    linked += libraries[group]
  endforeach
  wanted = name == 'run' or not specialised
  program = executable(
    'ntx-' + name,
    main,
    dependencies: [tool_dependencies, name == 'chat' ? chat_dep : []],
    link_with: linked,
    link_args: '-Wl,--gc-sections',
    override_options: name in ['nvme', 'tokenize'] ? [] : light,
    build_by_default: wanted,
    install: wanted,
  )
  programs += {name: program}
endforeach
