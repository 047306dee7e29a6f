http = get_option('http')

# For ntx-fetch alone, and shared even with static_deps: a static libcurl needs a dozen more libraries.
curl_dep = dependency('libcurl', version: '>=7.81', required: http)
crypto_dep = dependency('libcrypto', required: http)
fetch_dep = dependency('', required: false)
if curl_dep.found() and crypto_dep.found()
  # Unlike the rest, the converter is worth optimising.
  hub_conversion = static_library('hub-conversion', 'conversion.cpp', include_directories: '..',
                                  dependencies: [ntx_dep, json_dep], build_by_default: false)
  fetch_dep = declare_dependency(
    link_with: static_library('hub', 'fetch.cpp', 'http.cpp', include_directories: '..', link_with: hub_conversion,
                              dependencies: [ntx_dep, json_dep, curl_dep, crypto_dep], override_options: light,
                              build_by_default: false),
  )
endif

# For ntx-serve. Asked for a static library that does not exist, dependency() would settle for the shared one.
if get_option('static_deps') and 'cpp-httplib' not in get_option('force_fallback_for')
  http = http.require(cpp.find_library('cpp-httplib', static: true, required: false).found(),
                      error_message: 'there is no static cpp-httplib; --force-fallback-for=cpp-httplib fetches one')
endif
http_dep = dependency('cpp-httplib', include_type: 'system', required: http, static: get_option('static_deps'),
                      allow_fallback: true)

model_flags_dep = declare_dependency(
  link_with: static_library('model-flags', '../common/model_flags.cpp', include_directories: '..',
                            dependencies: tool_dependencies, override_options: light),
)
