edit_dep = dependency('libedit', include_type: 'system', required: false, static: get_option('static_deps'))
chat_dep = declare_dependency(
  sources: files('main.cpp'),
  dependencies: edit_dep,
  compile_args: edit_dep.found() ? [] : ['-DNTX_WITHOUT_LIBEDIT'],
)
