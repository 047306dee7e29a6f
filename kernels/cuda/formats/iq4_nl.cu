#include "ntx/device/cuda/kernel.cuh"
#include "ntx/quant/iq4_nl.hpp"

template ntx::CudaKernel ntx::cuda_kernel<ntx::quant::IQ4_NL>();
