# Finds nvcc and its flags, and sets with_cuda.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
with_cuda = nvcc.found()
if not with_cuda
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
  # Hopper's own matrix instructions are only in 90a.
  nvcc_flags += '-gencode=arch=compute_@0@,code=sm_@0@'.format(architecture == '90' ? '90a' : architecture)
endforeach
if architectures.length() == 0
  # With PTX, which the driver compiles for any later GPU.
  nvcc_flags += '-gencode=arch=compute_80,code=[sm_80,compute_80]'
endif

# A toolkit may be too old for C++20 or for the GPU, or refuse the host compiler.
trial = run_command(nvcc, nvcc_flags, '-c', files('trial.cu'), '-o', meson.current_build_dir() / 'trial.o', check: false)
with_cuda = trial.returncode() == 0
if not with_cuda
  problem = 'nvcc cannot build ntx, which needs CUDA 12 or later: ' + trial.stderr().strip()
  if get_option('cuda').enabled()
    error(problem)
  endif
  warning(problem + '\nBuilding for the CPU alone.')
endif
