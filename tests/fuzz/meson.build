# Only in the build that run.py sets up. The parsers are all in headers, so the library is not linked.
if cpp.get_id() != 'clang' or get_option('b_sanitize') != 'address,undefined'
  subdir_done()
endif

foreach name : ['chat_template', 'gguf', 'nvme_map', 'request', 'safetensors', 'size', 'tokenizer']
  executable(
    'fuzz-' + name,
    [name + '.cpp', 'entry.cpp'],
    include_directories: [ntx_includes, include_directories('..', '../../tools')],
    dependencies: [ntx_dependencies, json_dep],
    cpp_args: ['-fsanitize=fuzzer,float-cast-overflow', '-fno-sanitize-recover=all', '-D_GLIBCXX_ASSERTIONS', '-gline-tables-only'],
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
endforeach
