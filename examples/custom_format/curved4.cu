// The format's GPU kernels, for every batch size. Only this file needs nvcc.
#include <ntx/device/cuda/kernel.cuh>

#include "curved4.hpp"

template ntx::CudaKernel ntx::cuda_kernel<Curved4>();
