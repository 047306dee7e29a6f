#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/q4_k.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::Q4_K>();
