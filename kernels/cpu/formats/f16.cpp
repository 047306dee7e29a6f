#include "../stock_kernel.hpp"

template <>
ntx::detail::CpuKernel ntx::detail::cpu_kernel<ntx::quant::F16>() {
  return cpu::stock_kernel<quant::F16>();
}
