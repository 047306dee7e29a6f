#include "../stock_kernel.hpp"

template <>
ntx::detail::CpuKernel ntx::detail::cpu_kernel<ntx::quant::BF16>() {
  return cpu::stock_kernel<quant::BF16>();
}
