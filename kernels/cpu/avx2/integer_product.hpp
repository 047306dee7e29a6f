// Products of quantised weights and 8-bit activations. Both kernels give each output one vector of sums, add the
// strips to it in order, and then add up its lanes, so they agree to the bit.
#pragma once

#include <algorithm>

#include "ntx/device/cpu/float_product.hpp"
#include "unpack.hpp"

namespace ntx::detail::cpu::avx2 {

template <quant::Format F>
inline constexpr std::uint32_t blocks_per_strip = Strip::values / F::block_values;

template <quant::Format F>
inline constexpr std::size_t strip_bytes = blocks_per_strip<F> * sizeof(typename F::Block);

/// Reads the weights once, front to back.
template <quant::Format F>
NTX_AVX2 void multiply_one_row(const Operand& operand, const Product& product) {
  using Block = typename F::Block;
  const std::uint32_t whole_strips = operand.width / Strip::values;
  const std::uint32_t last_blocks = operand.width % Strip::values / F::block_values;
  const Strip* const strips = strips_at(operand, 0);
  const Block* blocks = weight_row<F>(operand, product, 0);
  prefetch(blocks, 0, prefetch_distance);
  for (std::uint32_t column = 0; column < product.out.width; ++column) {
    __m256 sums = _mm256_setzero_ps();
    for (std::uint32_t index = 0; index < whole_strips; ++index, blocks += blocks_per_strip<F>) {
      prefetch(blocks, prefetch_distance, strip_bytes<F>);
      sums = accumulate(unpack(Blocks<Block>{blocks, blocks_per_strip<F>}), strips[index], sums);
    }
    if (blocks_per_strip<F> > 1 && last_blocks > 0) {
      prefetch(blocks, prefetch_distance, strip_bytes<F>);
      sums = accumulate(unpack(Blocks<Block>{blocks, last_blocks}), strips[whole_strips], sums);
      blocks += last_blocks;
    }
    store_result(product, 0, column, sum_lanes(sums));
  }
}

/// A part of the outputs. Its sums and one strip of each of its rows fit in a first-level cache of 32 KiB together.
struct Tile {
  static constexpr std::uint32_t most_rows = 32;
  static constexpr std::uint32_t most_columns = 8;

  std::uint32_t first_row;
  std::uint32_t rows;
  std::uint32_t first_column;
  std::uint32_t columns;
};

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
      const Block* const blocks = weights + std::size_t{column} * row_blocks + first;
      const auto levels = blocks_per_strip<F> == 1 || count == blocks_per_strip<F>
                              ? unpack(Blocks<Block>{blocks, blocks_per_strip<F>})
                              : unpack(Blocks<Block>{blocks, count});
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

template <quant::Format F>
void multiply_integers(const Operand& operand, const Product& product) {
  if (operand.rows == 1) {
    multiply_one_row<F>(operand, product);
    return;
  }
  for (std::uint32_t row = 0; row < operand.rows; row += Tile::most_rows) {
    const std::uint32_t rows = std::min(Tile::most_rows, operand.rows - row);
    for (std::uint32_t column = 0; column < product.out.width; column += Tile::most_columns) {
      multiply_tile<F>(operand, product, {row, rows, column, std::min(Tile::most_columns, product.out.width - column)});
    }
  }
}

}  // namespace ntx::detail::cpu::avx2
