// Cuts the weights that are not resident into chunks for the device and parts for the CPU.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ntx/tier/plan.hpp"
#include "ntx/weights/segment.hpp"

namespace ntx::detail {

/// The buffers that chunks go through.
struct Rings {
  static constexpr std::uint64_t least_chunk = kib(16);

  /// The least size that works: room for two chunks.
  static std::uint64_t least_bytes(std::uint64_t widest_row) {
    return 2 * enclosing_bytes(std::max(widest_row, least_chunk));
  }

  std::span<std::byte> staging;  ///< Where reads land.
  io::Memory staging_memory = io::Memory::host;
  std::span<std::byte> device;  ///< Where copies land. Empty if there are none.
};

/// Both lists are in the order of use.
struct WorkSplit {
  WorkSplit(std::span<const Segment> segments, double share, const Rings& rings) : cpu_share{share} {
    for (std::size_t index = 0; index < segments.size(); ++index) {
      const Segment& segment = segments[index];
      if (segment.path == Path::resident) continue;
      const std::uint32_t cpu_rows = segment.data != nullptr ? rows_for_cpu(segments, index) : 0;
      if (cpu_rows < segment.rows) cut_into_chunks(segment.part(0, segment.rows - cpu_rows), rings);
      if (cpu_rows > 0) cpu_parts.push_back(segment.part(segment.rows - cpu_rows, cpu_rows));
    }
  }

  double cpu_share;
  std::vector<Segment> chunks;     ///< Streamed to the device.
  std::vector<Segment> cpu_parts;  ///< Multiplied by the CPU where they lie.

 private:
  /// Rows in RAM that could be pinned only in part are two segments, and the CPU takes the unpinned one first.
  std::uint32_t rows_for_cpu(std::span<const Segment> segments, std::size_t index) const {
    const Segment& own = segments[index];
    const std::uint32_t before = index > 0 && is_pair(segments[index - 1], own) ? segments[index - 1].rows : 0;
    const std::uint32_t after =
        index + 1 < segments.size() && is_pair(own, segments[index + 1]) ? segments[index + 1].rows : 0;
    return std::min<std::uint32_t>(left_after(share_of_rows(before + own.rows + after, cpu_share), after), own.rows);
  }

  static bool is_pair(const Segment& pinned, const Segment& rest) {
    return pinned.matrix == rest.matrix && pinned.path == Path::pinned && rest.path == Path::staged &&
           rest.data != nullptr;
  }

  /// Several chunks fit each ring that they go through, so that it fills while it drains.
  void cut_into_chunks(const Segment& segment, const Rings& rings) {
    const std::uint64_t through_staging = left_after(rings.staging.size() / 8, 2 * page_bytes);
    const std::uint64_t through_device = rings.device.size() / 4;
    const std::uint64_t most_bytes = !is_read(segment.path)         ? through_device
                                     : segment.path == Path::direct ? through_staging
                                                                    : std::min(through_staging, through_device);
    const std::uint64_t most_rows =
        std::max<std::uint64_t>(std::max(most_bytes, Rings::least_chunk) / segment.row_bytes(), 1);
    // Whole tiles of a GPU's matmuls, where a chunk has several.
    const std::uint64_t grain = most_rows >= 4 * tier::tile_rows ? tier::tile_rows : 1;
    const auto rows = static_cast<std::uint32_t>(
        round_up(ceil_div(segment.rows, ceil_div(segment.rows, round_down(most_rows, grain))), grain));
    for (std::uint32_t skip = 0; skip < segment.rows; skip += rows) {
      chunks.push_back(segment.part(skip, std::min(rows, segment.rows - skip)));
    }
  }
};

}  // namespace ntx::detail
