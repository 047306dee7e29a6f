// A format's GPU kernels, declared for code that nvcc does not compile. cuda/kernel.cuh defines them.
#pragma once

#include <span>

#include "ntx/device/cuda/occupancy.hpp"
#include "ntx/device/operations.hpp"
#include "ntx/quant/format.hpp"

struct CUstream_st;

namespace ntx {
namespace detail {
struct Mixing;
}  // namespace detail

namespace detail::cuda {

/// Where kernels are launched.
struct Stream {
  CUstream_st* handle = nullptr;
  int ordinal = 0;  ///< Of its GPU.
  unsigned multiprocessors = 0;
  Multiprocessor real{};
  Multiprocessor usable{};      ///< Less, if launches are padded to emulate another card. Tiles and splits follow it.
  unsigned largest_window = 0;  ///< Of an access policy, in bytes.
  // The extras beyond sm_80.
  bool overlaps_launches = false;  ///< A kernel may start before the last one ends.
  bool hopper_products = false;
  bool shares_gpu = false;  ///< Another stream's blocks fill what a launch leaves idle.
};

}  // namespace detail::cuda

/// Launches products of one format on a stream.
struct CudaKernel {
  void (*multiply)(const detail::Operand& operand, std::span<const detail::Product> products,
                   const detail::cuda::Stream& stream) = nullptr;
  void (*decode)(const std::byte* blocks, const detail::Activations& out, const detail::cuda::Stream& stream) = nullptr;
  /// Loads the kernels' code, which the driver would otherwise do in the middle of the first pass.
  void (*load)() = nullptr;
  /// For an operand without panels: gate.out = glu(gate's product, up's). May be null.
  void (*multiply_gated)(const detail::Operand& operand, const detail::Product& gate, const detail::Product& up,
                         const detail::Glu& glu, const detail::cuda::Stream& stream) = nullptr;
  /// As Device::multiply_mixed(). May be null.
  bool (*multiply_mixed)(const detail::Operand& operand, const detail::Product& down, const detail::Mixing& mixing,
                         const detail::cuda::Stream& stream) = nullptr;
  /// Likewise: its own products and one of another format, if it has a single launch for the two. May be null.
  bool (*multiply_beside)(const detail::Operand& operand, std::span<const detail::Product> products,
                          const detail::Product& other, const detail::cuda::Stream& stream) = nullptr;
  detail::OperandForm form = detail::OperandForm::floats;

  bool takes_integers() const { return form == detail::OperandForm::integers; }
};

/// A custom format instantiates this in one `.cu` file:
///
///     #include <ntx/device/cuda/kernel.cuh>
///     template ntx::CudaKernel ntx::cuda_kernel<Mine>();
template <quant::Format F>
CudaKernel cuda_kernel();

}  // namespace ntx
