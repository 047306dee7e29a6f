// Weights times a few rows, on the TF32 tensor cores, where memory still sets the pace. A block has few rows of
// weights, and its warps share out the columns. Lanes load their fragments straight from memory: a sum does not care
// which columns stand where, as long as weights and activations agree.
#pragma once

#include "ntx/device/cuda/instructions.cuh"
#include "ntx/device/cuda/packs.cuh"
#include "ntx/device/cuda/split_sums.cuh"

namespace ntx::detail::cuda {

template <quant::Format F>
struct FloatNarrowTiling {
  static constexpr unsigned rows = 16;
  static constexpr unsigned batch_rows = 16;
  static constexpr unsigned warps = 8;
  static constexpr unsigned step = 4 * pack_values;
  static constexpr unsigned steps_in_flight = 4;
  using Sums = SplitSums<rows, batch_rows>;
};

template <quant::Format F, class Tiling = FloatNarrowTiling<F>>
__global__ void __launch_bounds__(Tiling::warps* warp_size)
    float_narrow_product(const __grid_constant__ ProductList list, const __grid_constant__ Operand operand) {
  await_turn();
  const BlockPlace<F> place = place_block<F, Tiling>(list, operand);
  if (place.idle()) return;
  const auto& [tile, first_input] = place;
  const unsigned warp = warp_index();
  const unsigned quad = lane_index() / 4;
  const unsigned member = lane_index() % 4;
  constexpr unsigned stretch = Tiling::steps_in_flight * Tiling::step;
  float sums[Tiling::batch_rows / 8][4] = {};
  for (unsigned first = warp * stretch; first < operand.width; first += Tiling::warps * stretch) {
    WeightPack<F> weights[Tiling::steps_in_flight][2];
#pragma unroll
    for (unsigned i = 0; i < 2 * Tiling::steps_in_flight; ++i)
      weights[i / 2][i % 2].load(tile.blocks(quad + i % 2 * 8), first + i / 2 * Tiling::step + member * pack_values,
                                 operand.width);
#pragma unroll
    for (unsigned n = 0; n < Tiling::batch_rows / 8; ++n) {
      if (first_input + 8 * n >= operand.rows) break;
      const float* const row = operand.values(min(first_input + 8 * n + quad, operand.rows - 1));
#pragma unroll
      for (unsigned step = 0; step < Tiling::steps_in_flight; ++step) {
        const unsigned column = first + step * Tiling::step + member * pack_values;
        const Floats inputs = column < operand.width ? *reinterpret_cast<const Floats*>(row + column) : Floats{};
        const auto& [low, high] = weights[step];
#pragma unroll
        for (unsigned i = 0; i < pack_values; i += 2) {
          mma_tf32(sums[n], {to_tf32(low[i]), to_tf32(high[i]), to_tf32(low[i + 1]), to_tf32(high[i + 1])},
                   to_tf32(inputs.values[i]), to_tf32(inputs.values[i + 1]));
        }
      }
    }
  }

  auto& shared = shared_memory<typename Tiling::Sums[Tiling::warps]>();
#pragma unroll
  for (unsigned i = 0; i < Tiling::batch_rows / 2; ++i)
    shared[warp].sums[i / 4 * 8 + 2 * member + i % 2][quad + i / 2 % 2 * 8] = sums[i / 4][i % 4];
  Tiling::Sums::template store<Tiling::warps>(tile, first_input,
                                              [&](unsigned each) -> const auto& { return shared[each]; });
}

template <quant::Format F, class Tiling = FloatNarrowTiling<F>>
void multiply_float_narrow(const Operand& operand, std::span<const Product> products, const Stream& stream) {
  const Grid grid{count_blocks<Tiling>(operand, products), Tiling::warps * warp_size,
                  Tiling::warps * sizeof(typename Tiling::Sums)};
  launch<float_narrow_product<F>>(stream, grid, ProductList{products, Tiling::rows}, operand);
}

}  // namespace ntx::detail::cuda
