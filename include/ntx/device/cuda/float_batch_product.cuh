// Weights times many rows of activations, on the TF32 tensor cores, where nothing can overflow. A tile of weights is
// decoded once into shared memory and serves a whole tile of rows. The next step is loaded while this one is
// multiplied. One warp sums all of a result's columns in order, so the tiling changes no bit.
#pragma once

#include "ntx/device/cuda/instructions.cuh"
#include "ntx/device/cuda/packs.cuh"
#include "ntx/device/cuda/products.cuh"

namespace ntx::detail::cuda {

/// Eight warps, as four by two.
template <quant::Format F, unsigned Rows, unsigned BatchRows>
struct FloatTiling {
  using Format = F;
  static constexpr unsigned rows = Rows;
  static constexpr unsigned batch_rows = BatchRows;
  static constexpr unsigned threads = 256;
  static constexpr unsigned step = 32;          // Columns at a time.
  static constexpr unsigned stride = step + 4;  // Keeps eight rows in different banks.
  static constexpr unsigned rows_a_load = threads * pack_values / step;
  static constexpr unsigned weight_tiles = Rows / 4 / 16;
  static constexpr unsigned batch_tiles = BatchRows / 2 / 8;

  struct Shared {
    unsigned weights[2][Rows][stride];
    unsigned inputs[2][BatchRows][stride];
  };
};

template <class Values>
__device__ void store_tf32(unsigned* to, const Values& values) {
#pragma unroll
  for (unsigned i = 0; i < pack_values; i += 4) {
    *reinterpret_cast<uint4*>(to + i) = {to_tf32(values[i]), to_tf32(values[i + 1]), to_tf32(values[i + 2]),
                                         to_tf32(values[i + 3])};
  }
}

template <class Tiling>
__global__ void __launch_bounds__(Tiling::threads, 2)
    float_batch_product(const __grid_constant__ ProductList list, const __grid_constant__ Operand operand) {
  using F = typename Tiling::Format;
  await_turn();
  auto& shared = shared_memory<typename Tiling::Shared>();
  const BlockPlace<F> place = place_block<F, Tiling>(list, operand);
  if (place.idle()) return;
  const Tile<F>& tile = place.tile;
  const unsigned first_input = place.first_input;

  const unsigned own_row = threadIdx.x / (Tiling::step / pack_values);
  const unsigned own_column = threadIdx.x * pack_values % Tiling::step;
  WeightPack<F> weights[Tiling::rows / Tiling::rows_a_load];
  Floats inputs[Tiling::batch_rows / Tiling::rows_a_load];
  const auto load = [&](unsigned column) {
#pragma unroll
    for (unsigned i = 0; i < Tiling::rows / Tiling::rows_a_load; ++i)
      weights[i].load(tile.blocks(own_row + i * Tiling::rows_a_load), column + own_column, operand.width);
#pragma unroll
    for (unsigned i = 0; i < Tiling::batch_rows / Tiling::rows_a_load; ++i) {
      const unsigned input = min(first_input + own_row + i * Tiling::rows_a_load, operand.rows - 1);
      inputs[i] = *reinterpret_cast<const Floats*>(operand.values(input) + column + own_column);
    }
  };

  const unsigned lane = lane_index();
  const unsigned warp_row = warp_index() % 4 * 16 * Tiling::weight_tiles;
  const unsigned warp_input = warp_index() / 4 * 8 * Tiling::batch_tiles;
  float sums[Tiling::weight_tiles][Tiling::batch_tiles][4] = {};
  load(0);
  for (unsigned column = 0, stage = 0; column < operand.width; column += Tiling::step, stage ^= 1) {
#pragma unroll
    for (unsigned i = 0; i < Tiling::rows / Tiling::rows_a_load; ++i)
      store_tf32(&shared.weights[stage][own_row + i * Tiling::rows_a_load][own_column], weights[i]);
#pragma unroll
    for (unsigned i = 0; i < Tiling::batch_rows / Tiling::rows_a_load; ++i)
      store_tf32(&shared.inputs[stage][own_row + i * Tiling::rows_a_load][own_column], inputs[i].values);
    __syncthreads();
    if (column + Tiling::step < operand.width) load(column + Tiling::step);

#pragma unroll
    for (unsigned k = 0; k < Tiling::step; k += 8) {
      unsigned a[Tiling::weight_tiles][4];
#pragma unroll
      for (unsigned m = 0; m < Tiling::weight_tiles; ++m)
        load_matrices(a[m], &shared.weights[stage][warp_row + 16 * m + lane % 16][k + lane / 16 * 4]);
#pragma unroll
      for (unsigned n = 0; n < Tiling::batch_tiles; n += 2) {
        unsigned b[4];
        load_matrices(b, &shared.inputs[stage][warp_input + 8 * (n + lane / 16) + lane % 8][k + lane / 8 % 2 * 4]);
#pragma unroll
        for (unsigned m = 0; m < Tiling::weight_tiles; ++m) {
          mma_tf32(sums[m][n], a[m], b[0], b[1]);
          mma_tf32(sums[m][n + 1], a[m], b[2], b[3]);
        }
      }
    }
  }

#pragma unroll
  for (unsigned n = 0; n < Tiling::batch_tiles; ++n) {
#pragma unroll
    for (unsigned i = 0; i < 4 * Tiling::weight_tiles; ++i) {
      tile.store(warp_row + i / 2 * 8 + lane / 4, first_input + warp_input + 8 * n + lane % 4 * 2 + i % 2,
                 sums[i / 4][n][i % 4]);
    }
  }
}

template <class Tiling>
void multiply_float_batch(const Operand& operand, std::span<const Product> products, const Stream& stream) {
  const Grid grid{count_blocks<Tiling>(operand, products), Tiling::threads, sizeof(typename Tiling::Shared)};
  launch<float_batch_product<Tiling>>(stream, grid, ProductList{products, Tiling::rows}, operand);
}

}  // namespace ntx::detail::cuda
