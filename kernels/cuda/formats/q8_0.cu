#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/q8_0.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::Q8_0>();
