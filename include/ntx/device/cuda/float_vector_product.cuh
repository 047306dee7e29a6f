// Weights times one row of activations, in floats. A block takes a few rows of weights, and its threads share out
// the columns, so that even a small matrix keeps enough loads in flight. The order of summation depends on the width
// alone.
#pragma once

#include "ntx/device/cuda/packs.cuh"
#include "ntx/device/cuda/products.cuh"

namespace ntx::detail::cuda {

inline constexpr unsigned float_vector_rows = 4;
inline constexpr unsigned float_vector_threads = 128;

template <quant::Format F>
__global__ void __launch_bounds__(float_vector_threads)
    float_vector_product(const __grid_constant__ ProductList list, const __grid_constant__ Operand operand) {
  await_turn();
  const Tile<F> tile = find_tile<F>(list, blockIdx.x, operand, blockIdx.y);
  if (tile.weights == nullptr) return;
  float sums[float_vector_rows] = {};
#pragma unroll 2
  for (unsigned column = threadIdx.x * pack_values; column < operand.width;
       column += float_vector_threads * pack_values) {
    WeightPack<F> packs[float_vector_rows];
#pragma unroll
    for (unsigned r = 0; r < float_vector_rows; ++r) packs[r].load(tile.blocks(r), column, operand.width);
    const Floats inputs = *reinterpret_cast<const Floats*>(operand.values(tile.first_batch_row) + column);
#pragma unroll
    for (unsigned r = 0; r < float_vector_rows; ++r) {
#pragma unroll
      for (unsigned i = 0; i < pack_values; ++i) sums[r] = fmaf(packs[r][i], inputs.values[i], sums[r]);
    }
  }

  __shared__ float warp_sums[float_vector_threads / warp_size][float_vector_rows];
  float* const own_sums = warp_sums[warp_index()];
#pragma unroll
  for (unsigned r = 0; r < float_vector_rows; ++r) {
    const float sum = sum_over_lanes(sums[r]);
    if (lane_index() == 0) own_sums[r] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= float_vector_rows) return;
  float sum = 0;
  for (const auto& warp : warp_sums) sum += warp[threadIdx.x];
  tile.store(threadIdx.x, tile.first_batch_row, sum);
}

template <quant::Format F>
void multiply_float_vector(const Operand& operand, std::span<const Product> products, const Stream& stream) {
  const ProductList list{products, float_vector_rows};
  launch<float_vector_product<F>>(stream, {{list.tiles, count_groups(operand)}, float_vector_threads}, list, operand);
}

}  // namespace ntx::detail::cuda
