// Binds a format to its kernels. Only the formats that are bound get linked in.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ntx/config.hpp"
#include "ntx/device/cpu_kernel.hpp"
#include "ntx/device/cuda_kernel.hpp"
#include "ntx/quant/layout.hpp"

namespace ntx::detail {

struct FormatKernels {
  quant::Layout layout;
  void (*decode_row)(const std::byte* blocks, std::span<float> values) = nullptr;
  CpuKernel cpu{};
  CudaKernel cuda{};  ///< Null without CUDA, and for a format that is CPU-only.
};

/// For Operand::only_form.
inline OperandForm common_form(std::span<const FormatKernels* const> formats) {
  const OperandForm first = formats.front()->cuda.form;
  const auto differs = [&](const FormatKernels* format) { return format->cuda.form != first; };
  return std::ranges::any_of(formats, differs) ? OperandForm::floats : first;
}

template <quant::Format F>
FormatKernels bind_format() {
  FormatKernels kernels{quant::layout_of<F>, quant::decode_row<F>, cpu_kernel<F>(), {}};
  if constexpr (built_with_cuda && !quant::CpuOnly<F>) kernels.cuda = cuda_kernel<F>();
  return kernels;
}

template <quant::FormatSet S>
std::vector<FormatKernels> bind_formats() {
  std::vector<FormatKernels> kernels;
  S::for_each([&]<quant::Format F>(F) { kernels.push_back(bind_format<F>()); });
  return kernels;
}

}  // namespace ntx::detail
