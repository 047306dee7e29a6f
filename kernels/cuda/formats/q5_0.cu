#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/q5_0.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::Q5_0>();
