// Defines a format's GPU kernels. Include it in the one `.cu` file that instantiates cuda_kernel() for that format.
#pragma once

#include <algorithm>

#include "ntx/device/cuda/decode_rows.cuh"
#include "ntx/device/cuda/float_batch_product.cuh"
#include "ntx/device/cuda/float_narrow_product.cuh"
#include "ntx/device/cuda/float_vector_product.cuh"
#include "ntx/device/cuda/half_product.cuh"
#include "ntx/device/cuda/hopper/product.cuh"
#include "ntx/device/cuda/mixed_product.cuh"
#include "ntx/device/cuda/narrow_product.cuh"
#include "ntx/device/cuda/vector_product.cuh"
#include "ntx/device/cuda/wide_product.cuh"
#include "ntx/device/cuda_kernel.hpp"
#include "ntx/device/format_kernels.hpp"

namespace ntx {
namespace detail::cuda {

/// The busiest multiprocessor sets the time. A large tile takes as long as `ratio` small ones.
template <class Small, class Large>
bool small_is_faster(double ratio, const Operand& operand, std::span<const Product> products, const Stream& stream) {
  if (stream.shares_gpu && operand.rows >= Large::batch_rows &&
      2 * count_blocks<Large>(operand, products) >= stream.multiprocessors)
    return false;
  return blocks_for(count_blocks<Small>(operand, products), stream.multiprocessors) <
         ratio * blocks_for(count_blocks<Large>(operand, products), stream.multiprocessors);
}

/// Tall tiles read the operand half as often, but a small matrix has too few of them to fill the GPU, and on an RTX
/// card those of the larger formats leave room for too few warps.
template <Unpacked F, unsigned BatchTiles>
struct NarrowKernels {
  using Short = NarrowTiling<F, 1, BatchTiles>;
  using Tall = NarrowTiling<F, 2, BatchTiles>;

  static void multiply(const Operand& operand, std::span<const Product> products, const Stream& stream) {
    const bool few = count_blocks<Tall>(operand, products) < 2 * stream.multiprocessors ||
                     stream.usable.blocks_that_fit(Tall::warps * sizeof(typename Tall::Shared), Tall::threads) <
                         (BatchTiles == 1 ? 3 : 2);
    (few ? multiply_narrow<Short> : multiply_narrow<Tall>)(operand, products, stream);
  }
  static void load() {
    load_kernel<narrow_product<Short>>();
    load_kernel<narrow_product<Tall>>();
  }
};

/// Launches in which one of `Others` joins F.
template <Unpacked F, Unpacked... Others>
struct PairKernels {
  static bool multiply([[maybe_unused]] const Operand& operand, [[maybe_unused]] std::span<const Product> products,
                       [[maybe_unused]] const Product& other, [[maybe_unused]] const Stream& stream) {
    return ((other.format->layout.id == Others::id &&
             (multiply_vectors<F, Others>(operand, products, other, stream), true)) ||
            ...);
  }
  static void load() {
    (load_kernel<vector_products<F, Others, 1>>(), ...);
    (load_kernel<vector_products<F, Others, few_vectors>>(), ...);
  }
};

/// Q4_K_M and Q5_K_M give V a finer format than Q and K.
template <Unpacked F>
struct Pairs : PairKernels<F> {};
template <>
struct Pairs<quant::Q4_K> : PairKernels<quant::Q4_K, quant::Q5_K, quant::Q6_K> {};
template <>
struct Pairs<quant::Q5_K> : PairKernels<quant::Q5_K, quant::Q6_K> {};

/// The kernels differ in their order of summation, so only the operand's shape may choose between them. Their tilings
/// do not, and follow the size of the work.
template <Unpacked F>
struct IntegerKernels {
  using Small = WideTiling<F, 64>;
  using Large = WideTiling<F, 128>;
  using HopperSmall = hopper::Tiling<F, 8>;
  using HopperLarge = hopper::Tiling<F, 16>;

  static void multiply(const Operand& operand, std::span<const Product> products, const Stream& stream) {
    if (!has_panels(operand)) return multiply_vector<F>(operand, products, {}, {}, stream);
    const unsigned rows = operand.rows_a_matrix();
    if (rows <= Panel::rows) return NarrowKernels<F, 1>::multiply(operand, products, stream);
    if (rows <= 2 * Panel::rows) return NarrowKernels<F, 2>::multiply(operand, products, stream);
    // Many groups fill the GPU with wide tiles, however small their matrices are.
    if (rows <= (operand.grouped() ? most_narrow_rows / 2 : most_narrow_rows))
      return NarrowKernels<F, 4>::multiply(operand, products, stream);
    if (has_halves(operand, stream)) {
      const bool small = small_is_faster<HopperSmall, HopperLarge>(1.75, operand, products, stream);
      return (small ? hopper::multiply<HopperSmall> : hopper::multiply<HopperLarge>)(operand, products, stream);
    }
    const bool small = small_is_faster<Small, Large>(3.5, operand, products, stream);
    (small ? multiply_wide<Small> : multiply_wide<Large>)(operand, products, stream);
  }

  static void multiply_gated(const Operand& operand, const Product& gate, const Product& up, const Glu& glu,
                             const Stream& stream) {
    multiply_vector<F>(operand, {&gate, 1}, up, glu, stream);
  }

  static void load() {
    load_kernel<decode_rows<F>>();
    load_kernel<vector_product<F, 1>>();
    load_kernel<vector_product<F, few_vectors>>();
    load_kernel<mixed_product<F>>();
    Pairs<F>::load();
    NarrowKernels<F, 1>::load();
    NarrowKernels<F, 2>::load();
    NarrowKernels<F, 4>::load();
    load_kernel<wide_product<Small>>();
    load_kernel<wide_product<Large>>();
    load_kernel<hopper::product<HopperSmall>>();
    load_kernel<hopper::product<HopperLarge>>();
  }
};

/// For floating-point formats, and for any other from its `decode` alone.
template <quant::Format F>
struct FloatKernels {
  using Small = FloatTiling<F, 64, 64>;
  using Large = FloatTiling<F, 128, 128>;

  static void multiply(const Operand& operand, std::span<const Product> products, const Stream& stream) {
    if (operand.rows_a_matrix() == 1) return multiply_float_vector<F>(operand, products, stream);
    if (operand.rows_a_matrix() <= most_narrow_rows) return multiply_float_narrow<F>(operand, products, stream);
    const bool small = small_is_faster<Small, Large>(3, operand, products, stream);
    (small ? multiply_float_batch<Small> : multiply_float_batch<Large>)(operand, products, stream);
  }

  static void load() {
    load_kernel<decode_rows<F>>();
    load_kernel<float_vector_product<F>>();
    load_kernel<float_narrow_product<F>>();
    load_kernel<float_batch_product<Small>>();
    load_kernel<float_batch_product<Large>>();
  }
};

/// F16 and BF16.
template <HalfFormat F>
struct HalfKernels {
  static void multiply(const Operand& operand, std::span<const Product> products, const Stream& stream) {
    (suits_halves(operand) ? multiply_halves<HalfTiling<F>> : FloatKernels<F>::multiply)(operand, products, stream);
  }

  static void load() {
    FloatKernels<F>::load();
    load_kernel<half_product<HalfTiling<F>>>();
  }
};

template <class Kernels>
void multiply_in_lists(const Operand& operand, std::span<const Product> products, const Stream& stream) {
  for (std::size_t first = 0; first < products.size(); first += ProductList::capacity) {
    const std::size_t count = std::min<std::size_t>(products.size() - first, ProductList::capacity);
    Kernels::multiply(operand, products.subspan(first, count), stream);
  }
}

}  // namespace detail::cuda

template <quant::Format F>
CudaKernel cuda_kernel() {
  if constexpr (detail::cuda::Unpacked<F>) {
    using Kernels = detail::cuda::IntegerKernels<F>;
    return {detail::cuda::multiply_in_lists<Kernels>,
            detail::cuda::decode<F>,
            Kernels::load,
            Kernels::multiply_gated,
            detail::cuda::multiply_mixed<F>,
            detail::cuda::Pairs<F>::multiply,
            detail::OperandForm::integers};
  } else if constexpr (detail::cuda::HalfFormat<F>) {
    using Kernels = detail::cuda::HalfKernels<F>;
    CudaKernel kernel{detail::cuda::multiply_in_lists<Kernels>, detail::cuda::decode<F>, Kernels::load};
    kernel.form = detail::OperandForm::halves;
    return kernel;
  } else {
    using Kernels = detail::cuda::FloatKernels<F>;
    return {detail::cuda::multiply_in_lists<Kernels>, detail::cuda::decode<F>, Kernels::load};
  }
}

}  // namespace ntx
