device_tests = files('attention_test.cpp', 'device_test.cpp', 'experts_test.cpp', 'gpu_product_test.cpp')
device_tests += files('product_test.cpp', 'ranking_test.cpp', 'delta_net_test.cpp', 'row_operation_test.cpp')
device_tests += files('occupancy_test.cpp', 'shortlisting_test.cpp', 'threads_test.cpp', 'vnni_test.cpp')
if with_cuda
  device_tests += custom_target('quads', input: 'quads.cu', output: 'quads.o', depfile: 'quads.d', command: nvcc_command)
endif
suites += {'device': device_tests}
