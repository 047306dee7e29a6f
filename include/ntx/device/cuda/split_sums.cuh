// The end of a product whose warps have shared out the columns.
#pragma once

#include "ntx/device/cuda/products.cuh"

namespace ntx::detail::cuda {

/// One warp's sums for a tile.
template <unsigned Rows, unsigned BatchRows>
struct SplitSums {
  float sums[BatchRows][Rows + 4];  ///< The padding keeps a warp's stores in different banks.

  /// The whole block calls it. `of(warp)` gives that warp's SplitSums.
  template <unsigned Warps, class F, class Of>
  static __device__ void store(const Tile<F>& tile, unsigned first_input, const Of& of) {
    __syncthreads();
    for (unsigned index = threadIdx.x; index < Rows * BatchRows; index += Warps * warp_size) {
      float sum = 0;
#pragma unroll
      for (unsigned warp = 0; warp < Warps; ++warp) sum += of(warp).sums[index / Rows][index % Rows];
      tile.store(index % Rows, first_input + index / Rows, sum);
    }
  }
};

}  // namespace ntx::detail::cuda
