// Weights times many rows of activations, on the tensor cores. A tile of weights is decoded once into shared memory
// and serves a whole tile of rows. TF32 has F16's precision and a float's range, so nothing can overflow.
#pragma once

#include "ntx/device/cuda/products.cuh"
#include "ntx/device/cuda/slice.cuh"

namespace ntx::detail::cuda {

inline constexpr int batch_tile_rows = 128;  // Of weights: one for each thread.
inline constexpr int batch_tile_batch = 64;  // Rows of activations.
inline constexpr int batch_threads = 128;
inline constexpr int batch_step = 32;                // Columns at a time.
inline constexpr int batch_stride = batch_step + 4;  // Keeps a fragment's eight rows in different banks.

inline __device__ float round_to_tf32(float value) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return __uint_as_float(bits);
}

inline __device__ void store_tf32(float* to, float a, float b, float c, float d) {
  *reinterpret_cast<float4*>(to) = {round_to_tf32(a), round_to_tf32(b), round_to_tf32(c), round_to_tf32(d)};
}

/// sums (16 x 8) += a (16 x 8) * b (8 x 8)
inline __device__ void mma_tf32(float (&sums)[4], const float (&a)[4], const float (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])), "r"(__float_as_uint(a[3])),
        "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

inline __device__ void decode_run(const Run& run, float* to) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto value = [&](int byte) {
      return fmaf(run.scale, static_cast<std::int8_t>(run.levels.word[i] >> (8 * byte)), run.offset);
    };
    store_tf32(to + 4 * i, value(0), value(1), value(2), value(3));
  }
}

/// The matrix's column that stands at `index` in a step. A sliced format's steps are its slices.
template <quant::Format F>
__device__ unsigned step_column(unsigned step, unsigned index) {
  if constexpr (Sliced<F>) {
    return slice_column<F>(step) + index / 16 * Slicer<F>::gap + index % 16;
  } else {
    return step * batch_step + index;
  }
}

template <quant::Format F>
__device__ void stage_weights(const Tile<F>& tile, unsigned step, unsigned width, float (*to)[batch_stride]) {
  if constexpr (Sliced<F>) {
    constexpr unsigned parts = F::block_values / 32;
    const Slice slice = Slicer<F>::unpack(tile.row(threadIdx.x)[step / parts], step % parts);
    decode_run(slice.low, to[threadIdx.x]);
    decode_run(slice.high, to[threadIdx.x] + 16);
  } else {
    const unsigned index = threadIdx.x % batch_step;
    const unsigned column = step_column<F>(step, index);
#pragma unroll 8
    for (unsigned row = threadIdx.x / batch_step; row < batch_tile_rows; row += batch_threads / batch_step) {
      to[row][index] = column < width
                           ? round_to_tf32(F::decode(tile.row(row)[column / F::block_values], column % F::block_values))
                           : 0;
    }
  }
}

template <quant::Format F>
__global__ void __launch_bounds__(batch_threads)
    batch_product(const __grid_constant__ ProductList list, const Operand operand) {
  __shared__ __align__(16) float weights[batch_tile_rows][batch_stride];
  __shared__ __align__(16) float inputs[batch_tile_batch][batch_stride];
  // Blocks that share weights are neighbours, so that all but the first find them in L2.
  const unsigned batch_tiles = blocks_for(operand.rows, batch_tile_batch);
  const Tile<F> tile = find_tile<F>(list, blockIdx.x / batch_tiles, batch_tile_rows, operand.width);
  const unsigned first_input = blockIdx.x % batch_tiles * batch_tile_batch;

  // A warp has 32 rows of weights and all the inputs: 2 x 8 fragments.
  const unsigned fragment_row = threadIdx.x % warp_size / 4;
  const unsigned fragment_column = threadIdx.x % 4;
  const unsigned weight_row = threadIdx.x / warp_size * 32 + fragment_row;
  float sums[2][8][4] = {};

  for (unsigned step = 0; step < operand.padded_width() / batch_step; ++step) {
    const unsigned index = threadIdx.x % 8 * 4;
#pragma unroll
    for (unsigned pass = 0; pass < batch_tile_batch * 8 / batch_threads; ++pass) {
      const unsigned row = pass * (batch_threads / 8) + threadIdx.x / 8;
      const float* values = operand.values(min(first_input + row, operand.rows - 1));
      const float4 x = *reinterpret_cast<const float4*>(values + step_column<F>(step, index));
      store_tf32(&inputs[row][index], x.x, x.y, x.z, x.w);
    }
    stage_weights(tile, step, operand.width, weights);
    __syncthreads();

#pragma unroll
    for (unsigned first = 0; first < batch_step; first += 8) {
      const unsigned k = first + fragment_column;
      float a[2][4];
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        for (int i = 0; i < 4; ++i) a[m][i] = weights[weight_row + 16 * m + i % 2 * 8][k + i / 2 * 4];
      }
#pragma unroll
      for (int n = 0; n < 8; ++n) {
        const float b[2] = {inputs[8 * n + fragment_row][k], inputs[8 * n + fragment_row][k + 4]};
        for (int m = 0; m < 2; ++m) mma_tf32(sums[m][n], a[m], b);
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int n = 0; n < 8; ++n) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const unsigned input = first_input + 8 * n + 2 * fragment_column + i % 2;
      if (input < operand.rows) tile.store(weight_row + i / 2 * 8, input, sums[i / 4][n][i % 4]);
    }
  }
}

}  // namespace ntx::detail::cuda
