// Weights times one row of activations. A block takes a few rows of weights, and its threads share out the columns,
// so that even a small matrix keeps enough loads in flight. The order of summation depends on the width alone.
#pragma once

#include "ntx/device/cuda/operand.cuh"
#include "ntx/device/cuda/products.cuh"
#include "ntx/device/cuda/slice.cuh"

namespace ntx::detail::cuda {

inline constexpr int vector_tile_rows = 4;
inline constexpr int vector_threads = 128;

using VectorSums = float[vector_tile_rows];

inline __device__ float add_run(float sum, const Run& run, const Bytes16& levels, const RunScale& scale) {
  int dot = 0;
  for (int i = 0; i < 4; ++i) dot = __dp4a(static_cast<int>(run.levels.word[i]), static_cast<int>(levels.word[i]), dot);
  return fmaf(run.offset, scale.sum, fmaf(__fmul_rn(run.scale, scale.scale), static_cast<float>(dot), sum));
}

template <Sliced F>
__device__ void add_slices(const Tile<F>& tile, const Operand& operand, unsigned batch_row, VectorSums& sums) {
  constexpr unsigned parts = F::block_values / 32;
  const std::int8_t* levels = levels_of(operand, batch_row);
  const RunScale* scales = scales_of(operand, batch_row);
  for (unsigned index = threadIdx.x; index < operand.width / 32; index += vector_threads) {
    Slice slices[vector_tile_rows];
#pragma unroll
    for (int r = 0; r < vector_tile_rows; ++r) slices[r] = Slicer<F>::unpack(tile.row(r)[index / parts], index % parts);
    const unsigned low = slice_column<F>(index);
    const unsigned high = low + Slicer<F>::gap;
    const Bytes16 low_levels = load_aligned(levels + low);
    const Bytes16 high_levels = load_aligned(levels + high);
    const RunScale low_scale = scales[low / 16];
    const RunScale high_scale = scales[high / 16];
#pragma unroll
    for (int r = 0; r < vector_tile_rows; ++r) {
      sums[r] =
          add_run(add_run(sums[r], slices[r].low, low_levels, low_scale), slices[r].high, high_levels, high_scale);
    }
  }
}

/// For formats of one value a block, whose rows are whole 16-byte loads.
template <quant::Format F>
__device__ void add_packs(const Tile<F>& tile, const Operand& operand, unsigned batch_row, VectorSums& sums) {
  constexpr unsigned count = 16 / sizeof(typename F::Block);
  struct alignas(16) Floats {
    float values[count];
  };
  const auto* values = reinterpret_cast<const Floats*>(operand.values(batch_row));
#pragma unroll 2
  for (unsigned index = threadIdx.x; index < operand.width / count; index += vector_threads) {
    const Floats x = values[index];
#pragma unroll
    for (int r = 0; r < vector_tile_rows; ++r) {
      const Bytes16 bytes = load_aligned(tile.row(r) + index * count);
      typename F::Block blocks[count];
      memcpy(blocks, &bytes, sizeof bytes);
#pragma unroll
      for (unsigned i = 0; i < count; ++i) sums[r] = fmaf(F::decode(blocks[i], 0), x.values[i], sums[r]);
    }
  }
}

/// For any format, from `decode` alone.
template <quant::Format F>
__device__ void add_decoded(const Tile<F>& tile, const Operand& operand, unsigned batch_row, VectorSums& sums) {
  const float* values = operand.values(batch_row);
  for (unsigned column = threadIdx.x; column < operand.width; column += vector_threads) {
#pragma unroll
    for (int r = 0; r < vector_tile_rows; ++r) {
      sums[r] =
          fmaf(F::decode(tile.row(r)[column / F::block_values], column % F::block_values), values[column], sums[r]);
    }
  }
}

template <quant::Format F>
__global__ void __launch_bounds__(vector_threads)
    vector_product(const __grid_constant__ ProductList list, const Operand operand) {
  const Tile<F> tile = find_tile<F>(list, blockIdx.x, vector_tile_rows, operand.width);
  VectorSums sums = {};
  if constexpr (Sliced<F>) {
    add_slices(tile, operand, blockIdx.y, sums);
  } else if constexpr (F::block_values == 1 && 4 % sizeof(typename F::Block) == 0) {
    if (operand.width * sizeof(typename F::Block) % 16 == 0) {
      add_packs(tile, operand, blockIdx.y, sums);
    } else {
      add_decoded(tile, operand, blockIdx.y, sums);
    }
  } else {
    add_decoded(tile, operand, blockIdx.y, sums);
  }

  // Each of the first two exchanges halves the sums that a lane carries, so six shuffles do for twenty.
  static_assert(vector_tile_rows == 4);
  const unsigned lane = threadIdx.x % warp_size;
  const auto exchange = [lane](float low, float high, unsigned distance) {
    const bool upper = (lane & distance) != 0;
    return __fadd_rn(upper ? high : low, __shfl_xor_sync(whole_warp, upper ? low : high, distance));
  };
  float sum = exchange(exchange(sums[0], sums[1], 1), exchange(sums[2], sums[3], 1), 2);
  for (int distance = 4; distance < warp_size; distance *= 2) sum += __shfl_xor_sync(whole_warp, sum, distance);

  constexpr int warps = vector_threads / warp_size;
  __shared__ float warp_sums[warps][vector_tile_rows];
  if (lane < vector_tile_rows) warp_sums[threadIdx.x / warp_size][lane] = sum;
  __syncthreads();
  if (threadIdx.x >= vector_tile_rows) return;
  for (int warp = 1; warp < warps; ++warp) sum += warp_sums[warp][lane];
  tile.store(lane, blockIdx.y, sum);
}

}  // namespace ntx::detail::cuda
