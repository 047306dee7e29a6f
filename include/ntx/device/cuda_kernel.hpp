// A format's GPU kernels, declared for code that nvcc does not compile. cuda/kernel.cuh defines them.
#pragma once

#include <span>

#include "ntx/device/operations.hpp"
#include "ntx/quant/format.hpp"

struct CUstream_st;

namespace ntx {

/// Launches products of one format on a stream.
struct CudaKernel {
  void (*multiply)(const detail::Operand& operand, std::span<const detail::Product> products,
                   CUstream_st* stream) = nullptr;
  /// Loads the kernels' code, which the driver would otherwise do in the middle of the first pass.
  void (*load)() = nullptr;
};

/// A custom format instantiates this in one `.cu` file:
///
///     #include <ntx/device/cuda/kernel.cuh>
///     template ntx::CudaKernel ntx::cuda_kernel<Mine>();
template <quant::Format F>
CudaKernel cuda_kernel();

}  // namespace ntx
