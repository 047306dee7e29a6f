curved4_kernels = []
if with_cuda
  curved4_kernels = custom_target(input: 'curved4.cu', output: 'curved4.o', depfile: 'curved4.d', command: nvcc_command)
endif
examples += executable('custom-format', 'main.cpp', curved4_kernels, dependencies: [ntx_dep, json_dep], build_by_default: with_tests)
