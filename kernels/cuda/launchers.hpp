// The operations that do not depend on a format.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <span>

#include "ntx/device/operations.hpp"

namespace ntx::detail::cuda {

void normalize(const Normalization& normalization, const Operand& out, cudaStream_t stream);
void swiglu(const Activations& gate, const Activations& up, const Operand& out, cudaStream_t stream);
void attend(const Attention& attention, const Operand& out, cudaStream_t stream);

void hand_over(std::span<const Handover> handovers, cudaStream_t stream);

/// Reads all of `memory`, to measure bandwidth.
void sweep(std::span<std::byte> memory, cudaStream_t stream);

void load_row_kernels();
void load_attention_kernels();

}  // namespace ntx::detail::cuda
