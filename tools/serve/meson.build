# Beast and Asio are headers alone, so a static build needs nothing of Boost.
boost_dep = dependency('boost', version: '>=1.74', include_type: 'system', required: get_option('http'))
zlib_dep = dependency('zlib', required: get_option('http'), static: get_option('static_deps'))
serve_dep = dependency('', required: false)
if boost_dep.found() and zlib_dep.found()
  http = static_library(
    'http',
    'http.cpp',
    include_directories: [ntx_includes, include_directories('..')],
    # Beast asserts, wrongly, that a body without chunks ends in one piece.
    cpp_args: '-DBOOST_DISABLE_ASSERTS',
    dependencies: [boost_dep, dependency('threads')],
    override_options: light,
    build_by_default: false,
  )
  subdir('page')
  serve_dep = declare_dependency(
    sources: [files('page.cpp'), page_source],
    link_with: http,
    dependencies: zlib_dep,
  )
endif
