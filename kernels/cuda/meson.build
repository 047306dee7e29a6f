if not with_cuda
  ntx_sources += files('absent.cpp')
  subdir_done()
endif

if get_option('werror')
  nvcc_flags += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif

# Not Meson's CUDA language, which before 1.4 ignores the headers of .cu files. Parent projects use nvcc_command too.
ccache = find_program('ccache', required: false)
nvcc_command = (ccache.found() ? [ccache] : []) + [nvcc, nvcc_flags]
nvcc_command += ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']

cuda_units = files('device.cu', 'rows.cu', 'half_rows.cu', 'attention.cu', 'ranking.cu', 'routing.cu')
cuda_units += files('delta_net.cu', 'exchange.cu', 'row_operation.cu', 'shortlisting.cu')
if with_nvme
  cuda_units += files('nvme_queue.cu')
endif
foreach format : built_formats
  cuda_units += configure_file(input: 'format.cu.in', output: format.to_lower() + '.cu', configuration: {'format': format})
endforeach
foreach unit : cuda_units
  ntx_sources += custom_target(input: unit, output: '@BASENAME@.o', depfile: '@BASENAME@.d', command: nvcc_command)
endforeach

ntx_dependencies += [
  cpp.find_library('cudart_static', dirs: cuda_libraries),
  cpp.find_library('dl'),
  cpp.find_library('rt'),
]
