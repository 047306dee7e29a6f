// The memory that the CUDA device needs. Plain C++, so that a build without CUDA can plan for a GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "ntx/core/bytes.hpp"
#include "ntx/device/device.hpp"

namespace ntx::detail::cuda {

/// Eight rows by four groups of an operand as int8 levels, in the order in which the tensor cores' lanes take them.
struct alignas(16) Panel {
  static constexpr std::uint32_t rows = RowGroup::tile_alignment;
  static constexpr std::uint32_t columns = 128;
  /// A tile of this many panels may start at an operand's last one. Results for rows past the end are dropped.
  static constexpr std::uint32_t most_in_tile = 16;

  std::uint32_t levels[2][32][4];  ///< [pair of groups][row, word of a half][group of the pair, half]
  float scales[2][4][4];           ///< [pair of groups][pair of rows][group of the pair, row of the pair]
};

/// Each group's sum of values as TF32, by which a format's offsets are multiplied.
struct alignas(16) PanelSums {
  std::uint32_t sums[32];  ///< [row, group]
};

/// The same eight rows and columns as halves, for F16 and BF16 weights and Hopper's products. Each 16 columns are two 8
/// x 8 matrices, which take pairs of columns in turn: that is where a lane's four levels of a word land.
struct alignas(128) HalfPanel {
  std::uint32_t numbers[16][8][4];  ///< [matrix][row][pair of columns]
};

/// The floats; then the sums and the panels, or the half panels and a scale for each row. Panels are [step][rows / 8].
inline std::uint64_t operand_bytes(std::uint32_t rows, std::uint32_t width) {
  static_assert(sizeof(HalfPanel) >= sizeof(Panel) + sizeof(PanelSums));
  const std::uint64_t panels = ceil_div(rows, Panel::rows) * ceil_div(width, Panel::columns) + Panel::most_in_tile;
  return rows * (round_up(width, Operand::group) + 1) * sizeof(float) + panels * sizeof(HalfPanel);
}

/// As many rows as a lane's registers can hold a part of.
inline constexpr std::uint32_t few_vectors = 4;

/// Heads are copied in pieces of at least 8 bytes.
constexpr bool takes_heads_of(std::uint32_t size) { return size <= 512 && size % 4 == 0; }

/// Attention splits the context no further than this, and only while the partial results are this few.
inline constexpr std::uint32_t most_splits = 32;
inline constexpr std::uint32_t most_partials = 1 << 14;

/// A partial result is a head's weighted sum, its greatest score and its total weight.
inline std::uint64_t attention_scratch_bytes(const AttentionShape& shape, std::uint32_t rows) {
  return std::min<std::uint64_t>(std::uint64_t{rows} * shape.heads * most_splits, most_partials) *
         (shape.head_size + 4) * sizeof(float);
}

inline constexpr std::uint64_t usual_stack_bytes = kib(1);
inline constexpr std::uint64_t small_stack_bytes = 64;  ///< With CUDA 13.0, the largest frame for sm_80 has 56.

/// A GPU that can hold `resident_threads` at once. The context's size is an estimate, because the driver reports
/// only what all processes take together: a stack for each thread, plus tables and code.
inline DeviceInfo describe_gpu(std::string name, std::uint64_t resident_threads, std::uint64_t stack_bytes,
                               std::uint64_t free_memory) {
  return {.name = std::move(name),
          .kernels = KernelFamily::cuda,
          .own_memory = true,
          .reaches_pinned = true,  // nvcc 12.0 drops all that follows a member that is left out.
          .free_memory = free_memory,
          .context_bytes = resident_threads * stack_bytes + mib(320),
          .host_bytes = mib(320),
          .granule = mib(2),
          .recipe_rows = few_vectors,
          .tiles_groups = true,
          .operand_bytes = operand_bytes,
          .attention_scratch_bytes = attention_scratch_bytes};
}

}  // namespace ntx::detail::cuda
