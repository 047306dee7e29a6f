#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/q3_k.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::Q3_K>();
