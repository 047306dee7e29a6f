#pragma once

/// Marks a function that both the CPU and the GPU may call.
#ifdef __CUDACC__
#define NTX_HOST_DEVICE __host__ __device__
#else
#define NTX_HOST_DEVICE
#endif
