// Eight consecutive weights of any format, as floats. Loading is apart from reading, so that loads can be in flight.
#pragma once

#include <cuda_runtime.h>

#include <concepts>

#include "ntx/quant/sets.hpp"

namespace ntx::detail::cuda {

inline constexpr unsigned pack_values = 8;

struct alignas(16) Floats {
  float values[pack_values];
};

/// Columns past the width are zeros.
template <quant::Format F>
class WeightPack {
 public:
  __device__ void load(const typename F::Block* row, unsigned column, unsigned width) {
#pragma unroll
    for (unsigned i = 0; i < pack_values; ++i) {
      const unsigned at = column + i;
      values_[i] = at < width ? F::decode(row[at / F::block_values], static_cast<int>(at % F::block_values)) : 0;
    }
  }
  __device__ float operator[](unsigned index) const { return values_[index]; }

 private:
  float values_[pack_values];
};

template <quant::Format F>
  requires std::same_as<F, quant::F32> || std::same_as<F, quant::F16> || std::same_as<F, quant::BF16>
class WeightPack<F> {
  using Block = typename F::Block;

 public:
  __device__ void load(const Block* row, unsigned column, unsigned width) {
    if (width % pack_values == 0 && column < width) {
#pragma unroll
      for (unsigned i = 0; i < loads; ++i) bits_[i] = __ldg(reinterpret_cast<const uint4*>(row + column) + i);
      return;
    }
    Block blocks[pack_values];
#pragma unroll
    for (unsigned i = 0; i < pack_values; ++i) blocks[i] = column + i < width ? row[column + i] : Block{};
    memcpy(bits_, blocks, sizeof blocks);
  }
  __device__ float operator[](unsigned index) const {
    Block blocks[pack_values];
    memcpy(blocks, bits_, sizeof blocks);
    return F::decode(blocks[index], 0);
  }

 private:
  static constexpr unsigned loads = pack_values * sizeof(Block) / sizeof(uint4);

  uint4 bits_[loads];
};

}  // namespace ntx::detail::cuda
