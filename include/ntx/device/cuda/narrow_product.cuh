// Quantised weights times a few rows, where memory still sets the pace. A block has few rows of weights, so that even
// a small matrix fills the GPU, and its warps take the spans in turn, each through a ring of its own. The operand is
// small enough to be read from the caches. The rows in a tile change no bit.
#pragma once

#include <algorithm>

#include "ntx/device/cuda/split_sums.cuh"
#include "ntx/device/cuda/warp_product.cuh"

namespace ntx::detail::cuda {

template <Unpacked F, unsigned WeightTiles, unsigned BatchTiles>
struct NarrowTiling {
  using Format = F;
  using Warp = WarpProduct<F, WeightTiles, BatchTiles>;
  using Span = WeightSpan<F, 16 * WeightTiles>;
  static constexpr unsigned rows = 16 * WeightTiles;
  static constexpr unsigned batch_rows = Panel::rows * BatchTiles;
  static constexpr unsigned depth = 2;
  static constexpr unsigned warps = 4;  // Eight are faster only for the widest matrices.
  static constexpr unsigned threads = warps * warp_size;
  static constexpr unsigned min_blocks = WeightTiles * BatchTiles == 1 ? 4 : BatchTiles <= 2 ? 3 : 2;
  using Sums = SplitSums<rows, batch_rows>;

  union Shared {
    Span ring[depth];
    Sums split;
  };
};

/// LanePanels in registers, so that they can be loaded a step ahead.
template <Unpacked F, unsigned Count>
class LoadedPanels {
 public:
  __device__ void load(const LanePanels& from) {
#pragma unroll
    for (unsigned n = 0; n < Count; ++n) {
#pragma unroll
      for (unsigned pair = 0; pair < 2; ++pair) {
        levels_[pair][n] = from.levels(pair, n);
        scales_[pair][n] = from.scales(pair, n);
      }
      if constexpr (Unpacker<F>::has_offset) sums_[n] = from.sum(n);
    }
  }

  __device__ uint4 levels(unsigned pair, unsigned n) const { return levels_[pair][n]; }
  __device__ float4 scales(unsigned pair, unsigned n) const { return scales_[pair][n]; }
  __device__ unsigned sum(unsigned n) const { return sums_[n]; }

 private:
  uint4 levels_[2][Count];
  float4 scales_[2][Count];
  unsigned sums_[Count];
};

template <class Tiling>
__global__ void __launch_bounds__(Tiling::threads, Tiling::min_blocks)
    narrow_product(const __grid_constant__ ProductList list, const __grid_constant__ Operand operand) {
  using F = typename Tiling::Format;
  using Span = typename Tiling::Span;
  auto& shared = shared_memory<typename Tiling::Shared[Tiling::warps]>();
  const unsigned warp = warp_index();
  auto& own = shared[warp];
  const BlockPlace<F> place = place_block<F, Tiling>(list, operand);
  if (place.idle()) return;
  const Tile<F>& tile = place.tile;
  const unsigned first_input = place.first_input;
  const unsigned spans = blocks_for(operand.width, Span::columns);
  const auto fetch = [&](unsigned slot, unsigned span) {
    if (span < spans) own.ring[slot].template fetch<warp_size>(tile, span);
    commit_copies();
  };
  fetch_codebook<F, Tiling::threads>();
  for (unsigned slot = 0; slot < Tiling::depth; ++slot) fetch(slot, warp + slot * Tiling::warps);
  await_codebook<F, Tiling::depth>();

  await_turn();
  const Panels all{operand};
  // A turn of the loop is two steps, whose inputs take turns in two sets of registers.
  LoadedPanels<F, Tiling::batch_rows / Panel::rows> inputs[2];
  const auto load = [&](unsigned set, unsigned step) {
    const unsigned index = all.index(min(step, all.steps - 1), first_input);
    inputs[set].load({all.panels + index, all.sums + index});
  };
  load(0, warp * Span::steps);
  typename Tiling::Warp product;
  for (unsigned first = warp; first < spans; first += Tiling::depth * Tiling::warps) {
#pragma unroll(2 / Span::steps)
    for (unsigned slot = 0; slot < Tiling::depth; ++slot) {
      const unsigned span = first + slot * Tiling::warps;
      if (span >= spans) break;
      await_copies<Tiling::depth - 1>();
      __syncwarp();
      const auto rows = own.ring[slot].lane_rows(tile, span, lane_index() / 4);
#pragma unroll
      for (unsigned step = 0; step < Span::steps; ++step) {
        const unsigned set = Span::steps == 2 ? step : slot % 2;
        load(1 - set, step + 1 < Span::steps ? span * Span::steps + step + 1 : (span + Tiling::warps) * Span::steps);
        product.add_step(rows, step, inputs[set], [](unsigned /*turn*/) {});
      }
      __syncwarp();
      fetch(slot, span + Tiling::depth * Tiling::warps);
    }
  }

  product.for_each_sum([&](unsigned row, unsigned input, float sum) { own.split.sums[input][row] = sum; });
  Tiling::Sums::template store<Tiling::warps>(tile, first_input,
                                              [&](unsigned each) -> const auto& { return shared[each].split; });
}

template <class Tiling>
void multiply_narrow(const Operand& operand, std::span<const Product> products, const Stream& stream) {
  const Grid grid{count_blocks<Tiling>(operand, products), Tiling::threads,
                  Tiling::warps * sizeof(typename Tiling::Shared)};
  launch<narrow_product<Tiling>>(stream, grid, ProductList{products, Tiling::rows}, operand);
}

}  // namespace ntx::detail::cuda
