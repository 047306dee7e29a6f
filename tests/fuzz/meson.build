# Only in the build that run.py sets up.
if cpp.get_id() != 'clang' or get_option('b_sanitize') != 'address,undefined'
  subdir_done()
endif

fuzz_flags = ['-fsanitize=fuzzer,float-cast-overflow', '-fno-sanitize-recover=all', '-D_GLIBCXX_ASSERTIONS', '-gline-tables-only']
# The parts of the library that parsers need, built for coverage.
fuzzed = static_library(
  'fuzzed',
  files('../../kernels/architectures.cpp', '../../kernels/sampler.cpp', '../../kernels/tokenizer.cpp'),
  files('../../kernels/thread_pool.cpp', '../../kernels/grammar/absent.cpp'),
  include_directories: ntx_includes,
  dependencies: ntx_dependencies,
  cpp_args: fuzz_flags,
  build_by_default: false,
)

foreach name : ['chat_template', 'gguf', 'nvme_map', 'request', 'safetensors', 'size', 'tokenizer', 'tool_calls']
  executable(
    'fuzz-' + name,
    [name + '.cpp', 'entry.cpp'],
    link_with: fuzzed,
    include_directories: [ntx_includes, include_directories('..', '../../tools')],
    dependencies: [ntx_dependencies, json_dep],
    cpp_args: fuzz_flags,
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
endforeach
