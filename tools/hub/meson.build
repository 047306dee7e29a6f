# For ntx-fetch alone, and shared even with static_deps: a static libcurl needs a dozen more libraries.
curl_dep = dependency('libcurl', version: '>=7.81', required: get_option('http'))
crypto_dep = dependency('libcrypto', required: get_option('http'))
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
