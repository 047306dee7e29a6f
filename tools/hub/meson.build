http_dep = dependency('cpp-httplib', include_type: 'system', required: get_option('http'))
model_flags_dep = declare_dependency(
  link_with: static_library('model-flags', '../common/model_flags.cpp', include_directories: '..',
                            dependencies: tool_dependencies, override_options: light),
)
