// Checked calls into the CUDA runtime.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <string>

#include "ntx/core/error.hpp"

namespace ntx::detail::cuda {

inline constexpr int warp_size = 32;
inline constexpr unsigned whole_warp = 0xffffffffU;

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // Or the next launch would report it again.
  throw DeviceError{std::string{"CUDA failed to "} + action + ": " + cudaGetErrorString(status)};
}

struct Grid {
  dim3 blocks;
  unsigned threads;
  cudaStream_t stream;
};

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Grid& grid, const Arguments&... arguments) {
  const cudaLaunchConfig_t config{.gridDim = grid.blocks, .blockDim = grid.threads, .stream = grid.stream};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

template <class... Parameters>
void load_kernel(void (*kernel)(Parameters...)) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load its kernels (is this GPU in -Dcuda-arch?)");
}

__host__ __device__ constexpr unsigned blocks_for(unsigned items, unsigned per_block) {
  return (items + per_block - 1) / per_block;
}

}  // namespace ntx::detail::cuda
