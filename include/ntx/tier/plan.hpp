// Building blocks for policies, and the check of what they return.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "ntx/core/bytes.hpp"
#include "ntx/core/error.hpp"
#include "ntx/tier/policy.hpp"

namespace ntx::tier {

/// Bytes in each tier.
struct Bytes {
  std::uint64_t vram = 0;
  std::uint64_t ram = 0;
  std::uint64_t disk = 0;

  std::uint64_t& operator[](Tier tier) { return tier == Tier::vram ? vram : tier == Tier::ram ? ram : disk; }
  std::uint64_t operator[](Tier tier) const { return tier == Tier::vram ? vram : tier == Tier::ram ? ram : disk; }
  std::uint64_t total() const { return vram + ram + disk; }
};

inline Bytes count_bytes(const Plan& plan, std::span<const Tensor> tensors) {
  Bytes bytes;
  for (const Range& range : plan.ranges) bytes[range.tier] += range.rows * tensors[range.tensor].row_bytes;
  return bytes;
}

/// Everything in one tier.
inline Plan place_all(std::span<const Tensor> tensors, Tier tier) {
  Plan plan;
  for (std::uint32_t index = 0; index < tensors.size(); ++index) {
    plan.ranges.push_back({index, 0, tensors[index].rows, tier});
  }
  return plan;
}

/// A GPU multiplies a batch by tiles of so many rows of a matrix, and a cut within one costs a whole tile more.
inline constexpr std::uint64_t tile_rows = 128;

/// Moves rows from one tier to another until no more than `keep` bytes are left, and less than a row more than it
/// must. They are taken evenly along the plan, so that the slower channel works all through a pass.
inline void spill(Plan& plan, std::span<const Tensor> tensors, Tier from, Tier to, std::uint64_t keep) {
  const std::uint64_t total = count_bytes(plan, tensors)[from];
  if (total <= keep) return;
  const std::uint64_t excess = total - keep;
  // A copy of less than a few MiB costs more in launches than in bytes, so small shares wait and add up.
  const std::uint64_t least_piece = std::min(mib(4), excess / 32);

  Plan result{{}, plan.cpu_shares};
  std::uint64_t seen = 0;
  std::uint64_t moved = 0;
  for (const Range& range : plan.ranges) {
    std::uint32_t rows = 0;
    if (range.tier == from) {
      const std::uint64_t row_bytes = tensors[range.tensor].row_bytes;
      seen += range.rows * row_bytes;
      const auto due = static_cast<std::uint64_t>(static_cast<double>(seen) / total * excess);
      const std::uint64_t owed = util::left_after(due, moved);
      const std::uint64_t forced = util::left_after(excess, moved + (total - seen));
      const std::uint64_t grain = range.rows >= 8 * tile_rows && tensors[range.tensor].rows_used == 0 ? tile_rows : 1;
      const std::uint64_t wanted =
          std::max(owed >= least_piece ? owed / row_bytes / grain * grain : 0, util::ceil_div(forced, row_bytes));
      rows = static_cast<std::uint32_t>(std::min<std::uint64_t>(wanted, range.rows));
      moved += rows * row_bytes;
    }
    if (rows < range.rows) result.ranges.push_back({range.tensor, range.first_row, range.rows - rows, range.tier});
    if (rows > 0) result.ranges.push_back({range.tensor, range.first_row + range.rows - rows, rows, to});
  }
  plan = std::move(result);
}

}  // namespace ntx::tier
