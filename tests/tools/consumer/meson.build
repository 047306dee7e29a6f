# A user's project. test_package.py adds the examples, and a wrap file for ntx.
project('consumer', 'cpp', default_options: ['cpp_std=c++20', 'debug=false'])

ntx = subproject('ntx', default_options: ['cuda=disabled', 'quant=Q8_0', 'tier=streaming', 'io=pread'])
executable('batch', 'examples/batch.cpp', dependencies: dependency('ntx'))

if ntx.get_variable('with_cuda')
  custom_target(
    input: 'examples/custom_format/curved4.cu',
    output: 'curved4.o',
    depfile: 'curved4.d',
    command: ntx.get_variable('nvcc_command'),
  )
endif
