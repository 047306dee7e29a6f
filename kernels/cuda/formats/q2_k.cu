#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/q2_k.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::Q2_K>();
