#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/f32.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::F32>();
