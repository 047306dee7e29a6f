// The memory that the CUDA device needs. Plain C++, so that a build without CUDA can plan for a GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "ntx/core/bytes.hpp"
#include "ntx/device/device.hpp"

namespace ntx::detail::cuda {

/// Up to this many rows are multiplied one by one, in integers; more go through the tensor cores.
inline constexpr std::uint32_t most_vector_rows = 3;

/// Attention splits the context until about this many thread blocks are at work.
inline constexpr std::uint32_t attention_blocks = 2048;

/// A head must fit one warp, in whole loads.
constexpr bool takes_heads_of(std::uint32_t size) { return size <= 256 && size % (size <= 128 ? 4 : 8) == 0; }

/// The floats, then for a few rows their int8 levels and two floats for each 16 of those.
inline std::uint64_t operand_bytes(std::uint32_t rows, std::uint32_t width) {
  const std::uint64_t padded = round_up(width, Operand::group);
  return rows * padded * sizeof(float) + std::min(rows, most_vector_rows) * (padded + padded / 2);
}

/// Each block leaves a head's weighted sum, its greatest score and its total weight.
inline std::uint64_t attention_scratch_bytes(const AttentionShape& shape, std::uint32_t rows) {
  return std::max<std::uint64_t>(std::uint64_t{rows} * shape.heads, attention_blocks) * (shape.head_size + 4) *
         sizeof(float);
}

/// A GPU that can hold `resident_threads` at once. The context's size is an estimate, because the driver reports
/// only what all processes take together: a 1 KiB stack for each thread, plus tables and code.
inline DeviceInfo describe_gpu(std::string name, std::uint64_t resident_threads, std::uint64_t free_memory) {
  return {.name = std::move(name),
          .kernels = KernelFamily::cuda,
          .own_memory = true,
          .free_memory = free_memory,
          .context_bytes = resident_threads * kib(1) + mib(320),
          .host_bytes = mib(320),
          .granule = mib(2),
          .operand_bytes = operand_bytes,
          .attention_scratch_bytes = attention_scratch_bytes};
}

}  // namespace ntx::detail::cuda
