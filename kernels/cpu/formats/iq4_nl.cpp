#include "../stock_kernel.hpp"

template <>
ntx::detail::CpuKernel ntx::detail::cpu_kernel<ntx::quant::IQ4_NL>() {
  return cpu::stock_kernel<quant::IQ4_NL>();
}
