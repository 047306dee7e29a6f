#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/iq4_xs.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::IQ4_XS>();
