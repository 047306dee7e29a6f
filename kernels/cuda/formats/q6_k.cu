#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/q6_k.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::Q6_K>();
