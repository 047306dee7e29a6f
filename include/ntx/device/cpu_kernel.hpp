// A format's CPU kernel.
#pragma once

#include "ntx/device/cpu/float_product.hpp"
#include "ntx/device/operations.hpp"
#include "ntx/quant/format.hpp"

namespace ntx::quant {

struct F32;
struct F16;
struct BF16;
struct Q4_0;
struct Q4_1;
struct Q5_0;
struct Q5_1;
struct Q8_0;
struct Q2_K;
struct Q3_K;
struct Q4_K;
struct Q5_K;
struct Q6_K;
struct IQ4_NL;
struct IQ4_XS;

}  // namespace ntx::quant

namespace ntx::detail {

/// Computes a product on the calling thread, with one function for each instruction set. An output's order of
/// summation depends on nothing but the width, so the device may cut a product wherever it likes.
struct CpuKernel {
  using Multiply = void (*)(const Operand& operand, const Product& product);

  Multiply portable = nullptr;
  // Null leaves the work to `portable`, which must then read only the operand's floats.
  Multiply avx2 = nullptr;
  Multiply avx512 = nullptr;
};

/// A custom format gets its kernel from its `dot` if it has one, or else from `decode`.
template <class F>
CpuKernel cpu_kernel() {
  static_assert(quant::Format<F>);
  if constexpr (quant::HasDot<F>) {
    return {.portable = cpu::multiply_with_dot<F>};
  } else {
    return {.portable = cpu::multiply_decoded<F>};
  }
}

// The library has tuned kernels for the stock formats, each in a unit of its own.
template <>
CpuKernel cpu_kernel<quant::F32>();
template <>
CpuKernel cpu_kernel<quant::F16>();
template <>
CpuKernel cpu_kernel<quant::BF16>();
template <>
CpuKernel cpu_kernel<quant::Q4_0>();
template <>
CpuKernel cpu_kernel<quant::Q4_1>();
template <>
CpuKernel cpu_kernel<quant::Q5_0>();
template <>
CpuKernel cpu_kernel<quant::Q5_1>();
template <>
CpuKernel cpu_kernel<quant::Q8_0>();
template <>
CpuKernel cpu_kernel<quant::Q2_K>();
template <>
CpuKernel cpu_kernel<quant::Q3_K>();
template <>
CpuKernel cpu_kernel<quant::Q4_K>();
template <>
CpuKernel cpu_kernel<quant::Q5_K>();
template <>
CpuKernel cpu_kernel<quant::Q6_K>();
template <>
CpuKernel cpu_kernel<quant::IQ4_NL>();
template <>
CpuKernel cpu_kernel<quant::IQ4_XS>();

}  // namespace ntx::detail
