// F16 or BF16 weights times many rows, on the F16 tensor cores with F32 sums. Both factors stream through a ring in
// shared memory. One warp sums all of a result's columns in order.
#pragma once

#include <concepts>

#include "ntx/device/cuda/operand.cuh"
#include "ntx/device/cuda/products.cuh"
#include "ntx/quant/sets.hpp"

namespace ntx::detail::cuda {

template <class F>
concept HalfFormat = std::same_as<F, quant::F16> || std::same_as<F, quant::BF16>;

/// Eight warps, tiles of 256 rows, and stages of 32 columns all measure slower.
template <HalfFormat F>
struct HalfTiling {
  using Format = F;
  static constexpr unsigned warp_rows = 64;
  static constexpr unsigned warp_batch_rows = 64;
  static constexpr unsigned rows = 2 * warp_rows;
  static constexpr unsigned batch_rows = 2 * warp_batch_rows;
  static constexpr unsigned threads = 4 * warp_size;
  static constexpr unsigned columns = 64;  // Of a stage.
  static constexpr unsigned pieces = columns / 8;

  struct Stage {
    uint4 weights[rows][pieces];
    uint4 inputs[batch_rows / Panel::rows][pieces][Panel::rows];
  };
  static constexpr unsigned depth = most_shared_bytes / sizeof(Stage);

  /// Keeps the same 16 columns of four rows in different banks.
  static __device__ unsigned place_of(unsigned row, unsigned piece) { return piece ^ (row % 4 * 2); }
};

/// BF16 has fewer digits than F16, so a weight from 2^-17 to 65,504 stays exactly what it is.
template <HalfFormat F>
__device__ unsigned as_halves(unsigned pair) {
  if constexpr (std::same_as<F, quant::F16>) return pair;
  return pack_halves(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U));
}

template <class Tiling>
__global__ void __launch_bounds__(Tiling::threads, 1)
    half_product(const __grid_constant__ ProductList list, const __grid_constant__ Operand operand) {
  using F = typename Tiling::Format;
  constexpr unsigned batch_tiles = Tiling::warp_batch_rows / 16;
  constexpr unsigned weight_tiles = Tiling::warp_rows / 8;
  constexpr unsigned pieces = Tiling::pieces;
  auto& ring = shared_memory<typename Tiling::Stage[Tiling::depth]>();
  await_turn();
  const BlockPlace<F> place = place_block<F, Tiling>(list, operand);
  if (place.idle()) return;
  const Tile<F>& tile = place.tile;
  const HalfPanels all{operand};
  const unsigned stages = blocks_for(operand.width, Tiling::columns);
  const unsigned lane = lane_index();

  constexpr unsigned rows_at_once = Tiling::threads / pieces;
  constexpr unsigned panel_threads = pieces * Panel::rows;
  const unsigned own_row = threadIdx.x / pieces;
  const unsigned own_piece = threadIdx.x % pieces;
  const auto* const weights = reinterpret_cast<const uint4*>(tile.bytes(0));
  unsigned row_starts[Tiling::rows / rows_at_once];
#pragma unroll
  for (unsigned i = 0; i < Tiling::rows / rows_at_once; ++i)
    row_starts[i] = min(own_row + i * rows_at_once, tile.rows - 1) * (operand.width / 8);
  constexpr unsigned weight_copies = Tiling::rows / rows_at_once;
  constexpr unsigned panels_at_once = Tiling::threads / panel_threads;
  constexpr unsigned copies = weight_copies + Tiling::batch_rows / Panel::rows / panels_at_once;
  // One of this thread's copies for a stage, which may lie past the end.
  const auto fetch = [&](unsigned stage, unsigned slot, unsigned copy) {
    if (copy < weight_copies) {
      const bool inside = pieces * stage + own_piece < operand.width / 8;
      return copy_async_ahead(&ring[slot].weights[own_row + copy * rows_at_once][Tiling::place_of(own_row, own_piece)],
                              weights + (row_starts[copy] + (inside ? pieces * stage + own_piece : 0)),
                              inside ? 16 : 0);
    }
    const unsigned column = stage * Tiling::columns;
    const unsigned first = (copy - weight_copies) * panels_at_once;
    const HalfPanel* const panel =
        all.panels + all.index(column / Panel::columns, place.first_input) + threadIdx.x / panel_threads;
    const auto* const from = reinterpret_cast<const uint4*>(panel[first].numbers[column % Panel::columns / 8]);
    copy_async_if(stage < stages, &ring[slot].inputs[first][0][0] + threadIdx.x, from + threadIdx.x % panel_threads);
  };

  // The batch is the tensor cores' first factor, so that the four neighbouring columns that a lane has of a half panel
  // are one load from a row of weights.
  struct Factors {
    unsigned inputs[batch_tiles][4];
    uint2 weights[weight_tiles];
  };
  const unsigned warp_row = warp_index() % 2 * Tiling::warp_rows;
  const unsigned warp_input = warp_index() / 2 * Tiling::warp_batch_rows;
  const unsigned quad = lane / 4;
  const auto load = [&](Factors& to, unsigned slot, unsigned part) {
#pragma unroll
    for (unsigned m = 0; m < batch_tiles; ++m) {
      const unsigned panel = warp_input / Panel::rows + 2 * m + lane / 8 % 2;
      load_matrices(to.inputs[m], &ring[slot].inputs[panel][2 * part + lane / 16][lane % 8]);
    }
#pragma unroll
    for (unsigned n = 0; n < weight_tiles; ++n) {
      const uint4& sixteen = ring[slot].weights[warp_row + 8 * n + quad][Tiling::place_of(quad, 2 * part)];
      to.weights[n] = reinterpret_cast<const uint2*>(&sixteen)[lane % 4];
    }
  };

  // Each 16 columns are loaded while those before them are multiplied, from one stage to the next too. A slot's copies
  // start as soon as it is free, among the arithmetic.
  constexpr unsigned parts = pieces / 2;
  float sums[batch_tiles][weight_tiles][4] = {};
  Factors factors[2];
  for (unsigned stage = 0; stage < Tiling::depth; ++stage) {
#pragma unroll
    for (unsigned copy = 0; copy < copies; ++copy) fetch(stage, stage, copy);
    commit_copies();
  }
  await_copies<Tiling::depth - 1>();
  __syncthreads();
  load(factors[0], 0, 0);
  for (unsigned stage = 0, slot = 0; stage < stages; ++stage) {
#pragma unroll
    for (unsigned part = 0; part < parts; ++part) {
      const unsigned used_up = slot;
      if (part + 1 == parts) {
        await_copies<Tiling::depth - 2>();
        __syncthreads();
        slot = slot + 1 == Tiling::depth ? 0 : slot + 1;
      }
      load(factors[1 - part % 2], slot, (part + 1) % parts);
      const Factors& own = factors[part % 2];
#pragma unroll
      for (unsigned n = 0; n < weight_tiles; ++n) {
        const unsigned low = as_halves<F>(own.weights[n].x);
        const unsigned high = as_halves<F>(own.weights[n].y);
#pragma unroll
        for (unsigned m = 0; m < batch_tiles; ++m) mma_f16(sums[m][n], own.inputs[m], low, high);
#pragma unroll
        for (unsigned copy = 0; copy < copies; ++copy) {
          if (part + 1 == parts && copy * weight_tiles / copies == n) fetch(stage + Tiling::depth, used_up, copy);
        }
      }
    }
    commit_copies();
  }

#pragma unroll
  for (unsigned m = 0; m < 2 * batch_tiles; ++m) {
    const unsigned input = place.first_input + warp_input + 8 * m + quad;
    const float scale = all.scales[min(input, operand.rows - 1)];
#pragma unroll
    for (unsigned n = 0; n < 2 * weight_tiles; ++n) {
      tile.store(warp_row + n / 2 * 8 + lane % 4 * 2 + n % 2, input,
                 __fmul_rn(sums[m / 2][n / 2][m % 2 * 2 + n % 2], scale));
    }
  }
}

template <class Tiling>
void multiply_halves(const Operand& operand, std::span<const Product> products, const Stream& stream) {
  const Grid grid{count_blocks<Tiling>(operand, products), Tiling::threads,
                  Tiling::depth * sizeof(typename Tiling::Stage)};
  launch<half_product<Tiling>>(stream, grid, ProductList{products, Tiling::rows}, operand);
}

}  // namespace ntx::detail::cuda
