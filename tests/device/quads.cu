#include "ntx/device/cuda/kernel.cuh"
#include "quads.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::test::Quads>();
