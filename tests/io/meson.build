# Tests load the mock at run time. Listing a copy among their sources has it built first, without linking to it.
cufile_mock = custom_target(
  input: shared_module('mock-cufile', 'mock_cufile.cpp', include_directories: ntx_includes),
  output: 'cufile.mock',
  command: ['cp', '@INPUT@', '@OUTPUT@'],
)

suites += {
  'io': [
    files('auto_test.cpp', 'backend_test.cpp', 'cufile_test.cpp', 'drive_test.cpp', 'faults.cpp'),
    files('nvme_test.cpp', 'uring_test.cpp'),
    cufile_mock,
  ],
}
