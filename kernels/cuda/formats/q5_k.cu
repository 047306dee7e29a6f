#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/q5_k.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::Q5_K>();
