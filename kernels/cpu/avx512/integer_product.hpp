// Products of quantised weights and 8-bit activations, two matrix rows at a time. They add in the same order as
// avx2/integer_product.hpp.
#pragma once

#include <algorithm>

#include "../avx2/streams.hpp"
#include "../avx2/tile.hpp"
#include "unpack.hpp"

namespace ntx::detail::cpu::avx512 {

using avx2::Tile;

template <quant::Format F>
NTX_AVX512 void multiply_one_row(const Operand& operand, const Product& product) {
  constexpr std::uint32_t pairs = avx2::stream_count / 2;
  const std::uint32_t row_blocks = operand.width / F::block_values;
  for (avx2::Streams<F> streams{operand, product}; !streams.done(); streams.next_rows()) {
    __m512 sums[pairs] = {};
    const Strip* strip = strips_at(operand, 0);
    for (std::uint32_t first = 0; first < row_blocks; first += blocks_per_strip<F>, strip += strip_stride(operand)) {
      const std::uint32_t count = std::min(blocks_per_strip<F>, row_blocks - first);
#pragma GCC unroll 2
      for (std::uint32_t pair = 0; pair < pairs; ++pair) {
        const typename F::Block* const low = streams.row(2 * pair) + first;
        const typename F::Block* const high = streams.row(2 * pair + 1) + first;
        avx2::prefetch(low, avx2::prefetch_distance, strip_bytes<F>);
        avx2::prefetch(high, avx2::prefetch_distance, strip_bytes<F>);
        sums[pair] = accumulate(unpack_strips<F>(low, high, count), *strip, sums[pair]);
      }
    }
#pragma GCC unroll 2
    for (std::uint32_t pair = 0; pair < pairs; ++pair) {
      streams.store(2 * pair, sum_low_half(sums[pair]));
      streams.store(2 * pair + 1, sum_high_half(sums[pair]));
    }
  }
}

/// Unpacks each strip of weights once, and keeps it in registers for all the tile's rows. An odd column at the end
/// pairs with itself.
template <quant::Format F>
NTX_AVX512 void multiply_tile(const Operand& operand, const Product& product, Tile tile) {
  using Block = typename F::Block;
  __m512 sums[Tile::most_columns / 2][Tile::most_rows];
  for (std::uint32_t column = 0; column < tile.columns; column += 2) {
    for (std::uint32_t row = 0; row < tile.rows; ++row) sums[column / 2][row] = _mm512_setzero_ps();
  }

  const std::uint32_t row_blocks = operand.width / F::block_values;
  const Block* const weights = weight_row<F>(operand, product, tile.first_column);
  // This tile reads its weights across the rows, so it fetches the next tile's in the order that memory likes.
  std::size_t ahead = std::size_t{tile.columns} * row_blocks * sizeof(Block);
  for (std::uint32_t first = 0; first < row_blocks; first += blocks_per_strip<F>) {
    const Strip* const strips = strips_at(operand, first / blocks_per_strip<F>) + tile.first_row;
    const std::uint32_t count = std::min(blocks_per_strip<F>, row_blocks - first);
    for (std::uint32_t column = 0; column < tile.columns; column += 2, ahead += 2 * count * sizeof(Block)) {
      avx2::prefetch(weights, ahead, 2 * strip_bytes<F>);
      const Block* const low = weights + std::size_t{column} * row_blocks + first;
      const auto levels = unpack_strips<F>(low, column + 1 < tile.columns ? low + row_blocks : low, count);
      __m512* const pair_sums = sums[column / 2];
      for (std::size_t row = 0; row < tile.rows; ++row)
        pair_sums[row] = accumulate(levels, strips[row], pair_sums[row]);
    }
  }

  for (std::uint32_t row = 0; row < tile.rows; ++row) {
    for (std::uint32_t column = 0; column < tile.columns; ++column) {
      const __m512 both = sums[column / 2][row];
      store_result(product, tile.first_row + row, tile.first_column + column,
                   column % 2 == 0 ? sum_low_half(both) : sum_high_half(both));
    }
  }
}

}  // namespace ntx::detail::cpu::avx512
