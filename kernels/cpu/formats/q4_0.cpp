#include "../stock_kernel.hpp"

template <>
ntx::detail::CpuKernel ntx::detail::cpu_kernel<ntx::quant::Q4_0>() {
  return cpu::stock_kernel<quant::Q4_0>();
}
