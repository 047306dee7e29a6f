examples += executable(
  'custom-policies',
  'main.cpp',
  dependencies: ntx_dep,
  override_options: ['optimization=1'],
  build_by_default: with_tests,
)
