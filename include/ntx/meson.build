configure_file(
  input: 'config.hpp.in',
  output: 'config.hpp',
  configuration: {
    'version': meson.project_version(),
    'cuda': with_cuda.to_string(),
    'uring': uring_dep.found().to_int(),
  },
  install_dir: get_option('includedir') / 'ntx',
)

configure_file(
  input: 'defaults.hpp.in',
  output: 'defaults.hpp',
  configuration: engine_defaults,
  install_dir: get_option('includedir') / 'ntx',
)
