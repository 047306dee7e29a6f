// Checked calls into the CUDA runtime.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include "ntx/core/error.hpp"
#include "ntx/device/cuda_kernel.hpp"

namespace ntx::detail::cuda {

inline constexpr int warp_size = 32;
inline constexpr unsigned whole_warp = 0xffffffffU;

/// What a block can have on an RTX 30 or 40.
inline constexpr unsigned most_shared_bytes = 99 * 1024;

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // Or the next launch would report it again.
  throw DeviceError{std::string{"CUDA failed to "} + action + ": " + cudaGetErrorString(status)};
}

/// Every kernel calls this before it touches anything but a batch's weights; one row's may be fresh copies. From sm_90
/// on, a kernel starts while the one before it still runs: this waits for that one, and lets the next one start.
inline __device__ void await_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class T, unsigned Limit = most_shared_bytes>
__device__ T& shared_memory() {
  static_assert(sizeof(T) <= Limit);
  extern __shared__ uint4 dynamic_shared[];
  return *reinterpret_cast<T*>(dynamic_shared);
}

inline constexpr int most_gpus = 64;

/// The calling thread's.
inline int current_gpu() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "find the GPU in use");
  return ordinal;
}

inline unsigned gpu_attribute(cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, current_gpu()), "describe the GPU");
  return static_cast<unsigned>(value);
}

struct alignas(4) LoadedKernel {
  std::uint16_t ptx_version = 0;  ///< 0 until it is loaded.
  std::uint16_t static_shared_bytes = 0;

  /// Whether it was compiled with an await_turn() that waits.
  bool awaits_turn() const { return ptx_version >= 90; }
};

/// Loads a kernel's code, once for each GPU. Two threads may both do that.
template <auto Kernel>
LoadedKernel load_kernel(int ordinal = current_gpu()) {
  static std::atomic<LoadedKernel> by_gpu[most_gpus];
  if (const LoadedKernel known = by_gpu[ordinal]; known.ptx_version != 0) return known;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, Kernel), "load its kernels (is this GPU in -Dcuda-arch?)");
  check(cudaFuncSetAttribute(
            Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
            static_cast<int>(gpu_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - attributes.sharedSizeBytes)),
        "reserve shared memory");
  // A multiprocessor must drain to divide its memory differently, so all kernels ask for the same.
  check(cudaFuncSetAttribute(Kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        "reserve shared memory");
  return by_gpu[ordinal] = {static_cast<std::uint16_t>(attributes.ptxVersion),
                            static_cast<std::uint16_t>(attributes.sharedSizeBytes)};
}

struct Grid {
  dim3 blocks;
  unsigned threads;
  std::size_t shared_bytes = 0;
  /// The L2 cache drops these bytes first, and so keeps what the next layer or token needs again.
  std::span<const std::byte> read_once{};
};

template <auto Kernel, class... Arguments>
void launch(const Stream& stream, const Grid& grid, const Arguments&... arguments) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  const LoadedKernel kernel = load_kernel<Kernel>(stream.ordinal);
  const unsigned shared_bytes = padded_bytes(kernel.static_shared_bytes + static_cast<unsigned>(grid.shared_bytes),
                                             grid.threads, stream.real, stream.usable);
  if (kernel.awaits_turn() && stream.overlaps_launches) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (const std::size_t bytes = std::min<std::size_t>(grid.read_once.size(), stream.largest_window); bytes > 0) {
    attributes[count].id = cudaLaunchAttributeAccessPolicyWindow;
    attributes[count++].val.accessPolicyWindow = {const_cast<std::byte*>(grid.read_once.data()), bytes, 1,
                                                  cudaAccessPropertyStreaming, cudaAccessPropertyStreaming};
  }
  const cudaLaunchConfig_t config{.gridDim = grid.blocks,
                                  .blockDim = grid.threads,
                                  .dynamicSmemBytes = shared_bytes - kernel.static_shared_bytes,
                                  .stream = stream.handle,
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  check(cudaLaunchKernelEx(&config, Kernel, arguments...), "launch a kernel");
}

__host__ __device__ constexpr unsigned blocks_for(unsigned items, unsigned per_block) {
  return (items + per_block - 1) / per_block;
}

inline __device__ unsigned lane_index() { return threadIdx.x % warp_size; }
/// A whole warp calls it. The shuffle tells the compiler that all lanes agree.
inline __device__ unsigned warp_index() { return __shfl_sync(whole_warp, threadIdx.x / warp_size, 0); }

/// Every lane gets the sum over its aligned run of `Lanes`.
template <unsigned Lanes = warp_size, class T>
__device__ T sum_over_lanes(T value) {
#pragma unroll
  for (unsigned distance = 1; distance < Lanes; distance *= 2) value += __shfl_xor_sync(whole_warp, value, distance);
  return value;
}

/// Of two lanes `distance` apart, the first gets their sum of `lower`, and the second that of `upper`, in one shuffle.
inline __device__ float trade_sums(float lower, float upper, unsigned distance) {
  const bool is_upper = (threadIdx.x & distance) != 0;
  return (is_upper ? upper : lower) + __shfl_xor_sync(whole_warp, is_upper ? lower : upper, static_cast<int>(distance));
}

template <unsigned Lanes = warp_size, class T>
__device__ T max_over_lanes(T value) {
#pragma unroll
  for (unsigned distance = 1; distance < Lanes; distance *= 2)
    value = max(value, __shfl_xor_sync(whole_warp, value, distance));
  return value;
}

}  // namespace ntx::detail::cuda
