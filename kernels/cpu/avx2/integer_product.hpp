// Products of quantised weights and 8-bit activations. Both kernels give each output one vector of sums, add the
// strips to it in order, and then add up its lanes, so they agree to the bit.
#pragma once

#include <algorithm>

#include "ntx/device/cpu/float_product.hpp"
#include "streams.hpp"
#include "tile.hpp"
#include "unpack.hpp"

namespace ntx::detail::cpu::avx2 {

template <quant::Format F>
NTX_AVX2 void multiply_one_row(const Operand& operand, const Product& product) {
  const std::uint32_t row_blocks = operand.width / F::block_values;
  for (Streams<F> streams{operand, product}; !streams.done(); streams.next_rows()) {
    __m256 sums[stream_count] = {};
    const Strip* strip = strips_at(operand, 0);
    for (std::uint32_t first = 0; first < row_blocks; first += blocks_per_strip<F>, strip += strip_stride(operand)) {
      const std::uint32_t count = std::min(blocks_per_strip<F>, row_blocks - first);
#pragma GCC unroll 4
      for (std::uint32_t stream = 0; stream < stream_count; ++stream) {
        const typename F::Block* const blocks = streams.row(stream) + first;
        prefetch(blocks, prefetch_distance, strip_bytes<F>);
        sums[stream] = accumulate(unpack_strip<F>(blocks, count), *strip, sums[stream]);
      }
    }
#pragma GCC unroll 4
    for (std::uint32_t stream = 0; stream < stream_count; ++stream) streams.store(stream, sum_lanes(sums[stream]));
  }
}

/// Unpacks each strip of weights once, and keeps it in registers for all the tile's rows.
template <quant::Format F>
NTX_AVX2 void multiply_tile(const Operand& operand, const Product& product, Tile tile) {
  using Block = typename F::Block;
  __m256 sums[Tile::most_columns][Tile::most_rows];
  for (std::uint32_t column = 0; column < tile.columns; ++column) {
    for (std::uint32_t row = 0; row < tile.rows; ++row) sums[column][row] = _mm256_setzero_ps();
  }

  const std::uint32_t row_blocks = operand.width / F::block_values;
  const Block* const weights = weight_row<F>(operand, product, tile.first_column);
  // This tile reads its weights across the rows, so it fetches the next tile's in the order that memory likes.
  std::size_t ahead = std::size_t{tile.columns} * row_blocks * sizeof(Block);
  for (std::uint32_t first = 0; first < row_blocks; first += blocks_per_strip<F>) {
    const Strip* const strips = strips_at(operand, first / blocks_per_strip<F>) + tile.first_row;
    const std::uint32_t count = std::min(blocks_per_strip<F>, row_blocks - first);
    for (std::uint32_t column = 0; column < tile.columns; ++column, ahead += count * sizeof(Block)) {
      prefetch(weights, ahead, strip_bytes<F>);
      const auto levels = unpack_strip<F>(weights + std::size_t{column} * row_blocks + first, count);
      __m256* const column_sums = sums[column];
      for (std::size_t row = 0; row < tile.rows; ++row) {
        column_sums[row] = accumulate(levels, strips[row], column_sums[row]);
      }
    }
  }

  for (std::uint32_t row = 0; row < tile.rows; ++row) {
    for (std::uint32_t column = 0; column < tile.columns; ++column) {
      store_result(product, tile.first_row + row, tile.first_column + column, sum_lanes(sums[column][row]));
    }
  }
}

}  // namespace ntx::detail::cpu::avx2
