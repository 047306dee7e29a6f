#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/bf16.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::BF16>();
