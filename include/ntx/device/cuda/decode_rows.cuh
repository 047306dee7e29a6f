// Rows of weights as floats, for the embeddings of a batch.
#pragma once

#include "ntx/device/cuda/launch.cuh"
#include "ntx/quant/format.hpp"

namespace ntx::detail::cuda {

inline constexpr unsigned decode_threads = 256;
inline constexpr unsigned decode_columns = 4 * decode_threads;

template <quant::Format F>
__global__ void __launch_bounds__(decode_threads) decode_rows(const typename F::Block* blocks, const Activations out) {
  await_turn();
  const std::size_t row = blockIdx.x;
  const typename F::Block* const own = blocks + row * (out.width / F::block_values);
#pragma unroll
  for (unsigned first = 0; first < decode_columns; first += decode_threads) {
    if (const unsigned column = blockIdx.y * decode_columns + first + threadIdx.x; column < out.width)
      out.data[row * out.stride + column] =
          F::decode(own[column / F::block_values], static_cast<int>(column % F::block_values));
  }
}

template <quant::Format F>
void decode(const std::byte* blocks, const Activations& out, const Stream& stream) {
  const Grid grid{{out.rows, blocks_for(out.width, decode_columns)}, decode_threads};
  launch<decode_rows<F>>(stream, grid, reinterpret_cast<const typename F::Block*>(blocks), out);
}

}  // namespace ntx::detail::cuda
