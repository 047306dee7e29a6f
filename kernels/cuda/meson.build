if not nvcc.found()
  ntx_sources += files('absent.cpp')
  subdir_done()
endif

architectures = get_option('cuda-arch')
if architectures == ['auto']
  architectures = []
  nvidia_smi = find_program('nvidia-smi', required: false)
  if nvidia_smi.found()
    query = run_command(nvidia_smi, '--query-gpu=compute_cap', '--format=csv,noheader', check: false)
    foreach capability : query.returncode() == 0 ? query.stdout().split() : []
      if capability.version_compare('>=8.0') and capability.replace('.', '') not in architectures
        architectures += capability.replace('.', '')
      endif
    endforeach
  endif
endif

nvcc_flags = ['-std=c++20', '-O3', '-lineinfo', '-ccbin', cpp.cmd_array()[-1], '-Xcompiler=-fPIC,-Wall,-Wextra,-Wno-missing-field-initializers']
nvcc_flags += ['-I' + meson.project_source_root() / 'include', '-I' + meson.project_build_root() / 'include']
foreach architecture : architectures
  nvcc_flags += '-gencode=arch=compute_@0@,code=sm_@0@'.format(architecture)
endforeach
if architectures.length() == 0
  # With PTX, which the driver compiles for any later GPU.
  nvcc_flags += '-gencode=arch=compute_80,code=[sm_80,compute_80]'
endif
if get_option('werror')
  nvcc_flags += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif

# Not Meson's CUDA language, which before 1.4 ignores the headers of .cu files.
ccache = find_program('ccache', required: false)
nvcc_command = (ccache.found() ? [ccache] : []) + [nvcc, nvcc_flags]
nvcc_command += ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']

cuda_units = ['device', 'rows', 'attention']
foreach format : stock_formats
  cuda_units += 'formats' / format
endforeach
foreach unit : cuda_units
  name = 'cuda_' + unit.underscorify()
  ntx_sources += custom_target(name, input: unit + '.cu', output: name + '.o', depfile: name + '.d', command: nvcc_command)
endforeach

nvcc_path = run_command('readlink', '-f', nvcc.full_path(), check: true).stdout().strip()
toolkit = import('fs').parent(import('fs').parent(nvcc_path))
ntx_dependencies += [
  cpp.find_library('cudart_static', dirs: [toolkit / 'lib64', toolkit / 'lib']),
  cpp.find_library('dl'),
  cpp.find_library('rt'),
]
