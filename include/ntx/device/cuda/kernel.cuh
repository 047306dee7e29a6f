// Defines a format's GPU kernels. Include it in the one `.cu` file that instantiates cuda_kernel() for that format.
#pragma once

#include <algorithm>

#include "ntx/device/cuda/float_batch_product.cuh"
#include "ntx/device/cuda/float_vector_product.cuh"
#include "ntx/device/cuda/narrow_product.cuh"
#include "ntx/device/cuda/vector_product.cuh"
#include "ntx/device/cuda/wide_product.cuh"
#include "ntx/device/cuda_kernel.hpp"

namespace ntx {
namespace detail::cuda {

/// The busiest multiprocessor sets the time, and three tiles of a quarter the size take as long as a large one.
template <class Small, class Large>
bool small_is_faster(const Operand& operand, std::span<const Product> products, const Stream& stream) {
  return blocks_for(count_blocks<Small>(operand, products), stream.multiprocessors) <
         3 * blocks_for(count_blocks<Large>(operand, products), stream.multiprocessors);
}

/// The kernels differ in their order of summation, so only the operand's shape may choose between them.
template <Unpacked F>
struct IntegerKernels {
  using Narrow8 = NarrowTiling<F, 1, 1>;
  using Narrow16 = NarrowTiling<F, 2, 2>;
  using Narrow32 = NarrowTiling<F, 2, 4>;
  using Small = WideTiling<F, 64, 64, 2, 4>;
  using Large = WideTiling<F, 128, 128, 2, 8>;
  static constexpr unsigned most_narrow_rows = 64;
  static constexpr unsigned widest_recipe = widest_vector;

  static void multiply(const Operand& operand, std::span<const Product> products, const Stream& stream) {
    if (!has_panels(operand)) return multiply_vector<F>(operand, products, stream);
    if (operand.rows <= Narrow8::batch_rows) return multiply_narrow<Narrow8>(operand, products, stream);
    if (operand.rows <= Narrow16::batch_rows) return multiply_narrow<Narrow16>(operand, products, stream);
    if (operand.rows <= most_narrow_rows) return multiply_narrow<Narrow32>(operand, products, stream);
    if (small_is_faster<Small, Large>(operand, products, stream))
      return multiply_wide<Small>(operand, products, stream);
    multiply_wide<Large>(operand, products, stream);
  }

  static void load() {
    load_kernel<vector_product<F>>();
    load_kernel<narrow_product<Narrow8>>();
    load_kernel<narrow_product<Narrow16>>();
    load_kernel<narrow_product<Narrow32>>();
    load_kernel<wide_product<Small>>();
    load_kernel<wide_product<Large>>();
  }
};

/// For floating-point formats, and for any other from its `decode` alone.
template <quant::Format F>
struct FloatKernels {
  using Small = FloatTiling<F, 64, 64>;
  using Large = FloatTiling<F, 128, 128>;
  static constexpr unsigned most_vector_rows = 3;
  static constexpr unsigned widest_recipe = 0;

  static void multiply(const Operand& operand, std::span<const Product> products, const Stream& stream) {
    if (operand.rows <= most_vector_rows) return multiply_float_vectors<F>(operand, products, stream);
    if (operand.rows <= Small::batch_rows || small_is_faster<Small, Large>(operand, products, stream))
      return multiply_float_batch<Small>(operand, products, stream);
    multiply_float_batch<Large>(operand, products, stream);
  }

  static void load() {
    load_kernel<float_vector_product<F>>();
    load_kernel<float_batch_product<Small>>();
    load_kernel<float_batch_product<Large>>();
  }
};

template <class Kernels>
CudaKernel bind_kernels() {
  const auto multiply = [](const Operand& operand, std::span<const Product> products, const Stream& stream) {
    for (std::size_t first = 0; first < products.size(); first += ProductList::capacity) {
      const std::size_t count = std::min<std::size_t>(products.size() - first, ProductList::capacity);
      Kernels::multiply(operand, products.subspan(first, count), stream);
    }
  };
  return {multiply, Kernels::load, Kernels::widest_recipe};
}

}  // namespace detail::cuda

template <quant::Format F>
CudaKernel cuda_kernel() {
  if constexpr (detail::cuda::Unpacked<F>) {
    return detail::cuda::bind_kernels<detail::cuda::IntegerKernels<F>>();
  } else {
    return detail::cuda::bind_kernels<detail::cuda::FloatKernels<F>>();
  }
}

}  // namespace ntx
