// A row of activations as int8 levels and their scales, as a product of a row or a few takes it.
#pragma once

#include "ntx/device/cuda/launch.cuh"
#include "ntx/device/operations.hpp"

namespace ntx::detail::cuda {

/// On the way from the threads that quantise to those that multiply.
class QuantizedRow {
 public:
  static constexpr __host__ __device__ unsigned bytes(unsigned width) {
    return levels_bytes(width) + blocks_for(width / Operand::group, 4) * 16;
  }

  /// Several rows follow each other in `memory`.
  __device__ QuantizedRow(std::byte* memory, unsigned width, unsigned index = 0)
      : levels_{reinterpret_cast<unsigned*>(memory + index * bytes(width))},
        scales_{reinterpret_cast<float*>(memory + index * bytes(width) + levels_bytes(width))} {}

  /// Lanes read pieces of 16 bytes that lie 64 apart, which would be in the same banks. This moves each within its 64.
  static __device__ unsigned place_of(unsigned word) { return word ^ (word / 32 % 4 * 4); }

  __device__ unsigned* levels() const { return levels_; }
  __device__ const unsigned* half(unsigned index) const { return levels_ + place_of(4 * index); }
  __device__ float* scales() const { return scales_; }

 private:
  static constexpr __host__ __device__ unsigned levels_bytes(unsigned width) { return blocks_for(width, 64) * 64; }

  unsigned* levels_;
  float* scales_;
};

}  // namespace ntx::detail::cuda
