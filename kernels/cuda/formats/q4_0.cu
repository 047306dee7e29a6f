#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/q4_0.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::Q4_0>();
