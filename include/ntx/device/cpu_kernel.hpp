// A format's CPU kernel.
#pragma once

#include "ntx/device/operations.hpp"
#include "ntx/quant/format.hpp"

namespace ntx::detail {

using CpuKernel = void (*)(const Operand& operand, const Product& product);

template <quant::Format F>
CpuKernel cpu_kernel();

}  // namespace ntx::detail
