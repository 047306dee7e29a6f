# For ntx-fetch alone, and shared even with static_deps: a static libcurl needs a dozen more libraries.
curl_dep = dependency('libcurl', version: '>=7.81', required: get_option('http'))
crypto_dep = dependency('libcrypto', required: get_option('http'))
fetch_dep = dependency('', required: false)
if curl_dep.found() and crypto_dep.found()
  fetch_dep = declare_dependency(dependencies: [curl_dep, crypto_dep])
endif
