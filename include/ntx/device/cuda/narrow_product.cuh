// Quantised weights times a few rows, where memory still sets the pace. A block has few rows of weights, so that even
// a small matrix fills the GPU, and its warps take the spans in turn, each through a ring of its own. The operand is
// small enough to be read from the caches.
#pragma once

#include <algorithm>

#include "ntx/device/cuda/warp_product.cuh"

namespace ntx::detail::cuda {

template <Unpacked F, unsigned WeightTiles, unsigned BatchTiles, unsigned MostWarps = 8, unsigned MinBlocks = 2>
struct NarrowTiling {
  using Format = F;
  using Warp = WarpProduct<F, WeightTiles, BatchTiles>;
  using Span = WeightSpan<F, 16 * WeightTiles>;
  static constexpr unsigned rows = 16 * WeightTiles;
  static constexpr unsigned batch_rows = Panel::rows * BatchTiles;
  static constexpr unsigned depth = 2;
  static constexpr unsigned warps = std::min<unsigned>(MostWarps, most_shared_bytes / (depth * sizeof(Span)));
  static constexpr unsigned threads = warps * warp_size;
  static constexpr unsigned min_blocks = MinBlocks;

  union Shared {
    Span ring[depth];
    float sums[batch_rows][rows + 4];
  };
};

template <class Tiling>
__global__ void __launch_bounds__(Tiling::threads, Tiling::min_blocks)
    narrow_product(const __grid_constant__ ProductList list, const __grid_constant__ Operand operand) {
  using Span = typename Tiling::Span;
  auto& shared = shared_memory<typename Tiling::Shared[Tiling::warps]>();
  const unsigned warp = warp_index();
  auto& own = shared[warp];
  // Blocks that share weights are neighbours, so that all but the first find them in L2.
  const unsigned batch_tiles = blocks_for(operand.rows, Tiling::batch_rows);
  const auto tile = find_tile<typename Tiling::Format>(list, blockIdx.x / batch_tiles, operand.width);
  const unsigned first_input = blockIdx.x % batch_tiles * Tiling::batch_rows;
  const unsigned spans = blocks_for(operand.width, Span::columns);
  const auto fetch = [&](unsigned slot, unsigned span) {
    if (span < spans) own.ring[slot].template fetch<warp_size>(tile, span);
    commit_copies();
  };
  for (unsigned slot = 0; slot < Tiling::depth; ++slot) fetch(slot, warp + slot * Tiling::warps);

  await_turn();
  const Panels all{operand};
  typename Tiling::Warp product;
  for (unsigned span = warp, slot = 0; span < spans; span += Tiling::warps, slot = (slot + 1) % Tiling::depth) {
    await_copies<Tiling::depth - 1>();
    __syncwarp();
    const SharedBytes row = own.ring[slot].row(tile, span, lane_index() / 4);
#pragma unroll
    for (unsigned step = 0; step < Span::steps; ++step) {
      const unsigned index = all.index(span * Span::steps + step, first_input);
      product.template add_step<Span::stride>(row, step, all.panels + index, all.sums + index);
    }
    __syncwarp();
    fetch(slot, span + Tiling::depth * Tiling::warps);
  }

  product.for_each_sum([&](unsigned row, unsigned input, float sum) { own.sums[input][row] = sum; });
  __syncthreads();
  for (unsigned index = threadIdx.x; index < Tiling::rows * Tiling::batch_rows; index += Tiling::threads) {
    const unsigned row = index % Tiling::rows;
    const unsigned input = index / Tiling::rows;
    float sum = 0;
    for (const auto& each : shared) sum += each.sums[input][row];
    tile.store(row, first_input + input, sum);
  }
}

template <class Tiling>
void multiply_narrow(const Operand& operand, std::span<const Product> products, const Stream& stream) {
  const Grid grid{count_blocks<Tiling>(operand, products), Tiling::threads,
                  Tiling::warps * sizeof(typename Tiling::Shared)};
  launch<narrow_product<Tiling>>(stream, grid, ProductList{products, Tiling::rows}, operand);
}

}  // namespace ntx::detail::cuda
