#include "../stock_kernel.hpp"

template <>
ntx::detail::CpuKernel ntx::detail::cpu_kernel<ntx::quant::Q2_K>() {
  return cpu::stock_kernel<quant::Q2_K>();
}
