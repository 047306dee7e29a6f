# Asked for a static library that does not exist, dependency() would settle for the shared one.
http = get_option('http')
if get_option('static_deps') and 'cpp-httplib' not in get_option('force_fallback_for')
  http = http.require(cpp.find_library('cpp-httplib', static: true, required: false).found(),
                      error_message: 'there is no static cpp-httplib; --force-fallback-for=cpp-httplib fetches one')
endif
serve_dep = dependency('cpp-httplib', include_type: 'system', required: http, static: get_option('static_deps'),
                       allow_fallback: true)
