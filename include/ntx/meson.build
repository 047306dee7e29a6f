configure_file(
  input: 'config.hpp.in',
  output: 'config.hpp',
  configuration: {'version': meson.project_version(), 'cuda': nvcc.found().to_string()},
  install_dir: get_option('includedir') / 'ntx',
)
