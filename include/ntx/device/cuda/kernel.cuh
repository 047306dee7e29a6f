// Defines a format's GPU kernels. Include it in the one `.cu` file that instantiates cuda_kernel() for that format.
#pragma once

#include <algorithm>

#include "ntx/device/cuda/batch_product.cuh"
#include "ntx/device/cuda/vector_product.cuh"
#include "ntx/device/cuda_kernel.hpp"

namespace ntx {
namespace detail::cuda {

template <quant::Format F>
void multiply(const Operand& operand, std::span<const Product> products, cudaStream_t stream) {
  while (!products.empty()) {
    const auto some = products.first(std::min<std::size_t>(products.size(), ProductList::capacity));
    products = products.subspan(some.size());
    if (operand.rows <= most_vector_rows) {
      const ProductList list = list_products(some, vector_tile_rows);
      launch(vector_product<F>, {{list.tiles, operand.rows}, vector_threads, stream}, list, operand);
    } else {
      const ProductList list = list_products(some, batch_tile_rows);
      const unsigned blocks = list.tiles * blocks_for(operand.rows, batch_tile_batch);
      launch(batch_product<F>, {blocks, batch_threads, stream}, list, operand);
    }
  }
}

template <quant::Format F>
void load_kernels() {
  load_kernel(vector_product<F>);
  load_kernel(batch_product<F>);
}

}  // namespace detail::cuda

template <quant::Format F>
CudaKernel cuda_kernel() {
  return {detail::cuda::multiply<F>, detail::cuda::load_kernels<F>};
}

}  // namespace ntx
