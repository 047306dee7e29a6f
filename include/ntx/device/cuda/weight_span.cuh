// A tile's weights on their way into shared memory, unchanged.
#pragma once

#include <algorithm>
#include <bit>

#include "ntx/device/cuda/instructions.cuh"
#include "ntx/device/cuda/products.cuh"
#include "ntx/device/cuda/sizes.hpp"
#include "ntx/device/cuda/unpack.cuh"

namespace ntx::detail::cuda {

/// Every eighth row of a span. They have the same skip, unless rows have an odd number of bytes.
template <unsigned Stride>
struct LaneRows {
  __device__ SharedBytes operator[](unsigned index) const { return {first, skips[index % 2], index * 8 * Stride}; }

  const std::byte* first;
  unsigned skips[2];
};

/// As many columns of some rows as are copied to shared memory at a time: whole blocks, and whole steps.
template <Unpacked F, unsigned Rows>
struct alignas(16) WeightSpan {
  static constexpr unsigned columns = std::max<unsigned>(F::block_values, Panel::columns);
  static constexpr unsigned steps = columns / Panel::columns;
  static constexpr unsigned bytes = columns / F::block_values * sizeof(typename F::Block);
  static constexpr unsigned pieces = blocks_for(bytes + most_skip<F>, 16);
  static constexpr unsigned row_lanes = std::bit_ceil(pieces);
  static constexpr unsigned stride = (pieces | 1) * 16;  ///< An odd count keeps eight rows in different banks.

  std::byte rows[Rows][stride];

  /// `Threads` threads call it. What lies past a row's end becomes zeros, and so weights of zero.
  template <unsigned Threads>
  __device__ void fetch(const Tile<F>& tile, unsigned span) {
    const unsigned at = threadIdx.x % row_lanes * 16;
    if (at >= 16 * pieces) return;
    constexpr unsigned row_step = Threads / row_lanes;
    const unsigned first_row = threadIdx.x % Threads / row_lanes;
    const std::byte* start = tile.bytes(first_row) + span * bytes;
#pragma unroll
    for (unsigned row = first_row, i = 0; i < Rows / row_step; ++i, row += row_step) {
      if (row < tile.rows) fetch_piece(start, row, at, tile.row_bytes - span * bytes);
      start += row_step * tile.row_bytes;
    }
  }

  /// The 16 bytes from `at` on of a row's span, which begins at `start` and has `left` bytes of the row from there on.
  __device__ void fetch_piece(const std::byte* start, unsigned row, unsigned at, unsigned left) {
    const unsigned skip = skip_of<F>(start);
    if constexpr (columns == F::block_values) {
      if (Unpacker<F>::alignment == 16 || at < skip + bytes) copy_async(&rows[row][at], start - skip + at);
    } else {
      const int count = min(max(static_cast<int>(skip + min(bytes, left) - at), 0), 16);
      copy_async(&rows[row][at], start - skip + (count > 0 ? at : 0), count);
    }
  }

  __device__ LaneRows<stride> lane_rows(const Tile<F>& tile, unsigned span, unsigned first) const {
    const unsigned skip = skip_of<F>(tile.bytes(first) + span * bytes);
    return {rows[first], {skip, Unpacker<F>::alignment > 1 ? skip : skip ^ tile.row_bytes % 2 * 8}};
  }
};

}  // namespace ntx::detail::cuda
