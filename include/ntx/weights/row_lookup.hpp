// Fetches single rows of a matrix, from wherever they lie.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "ntx/core/token.hpp"
#include "ntx/weights/read_queue.hpp"
#include "ntx/weights/segment.hpp"

namespace ntx::detail {

/// Copies rows, as they are encoded, back to back into host memory.
struct RowLookup {
  std::span<const Segment> segments;  ///< Those of one matrix.
  std::span<const Token> rows;
  std::byte* to = nullptr;

  /// Those on the device arrive when its compute queue gets there. Returns whether any are left on disk.
  bool from_memory(Device& device) const {
    bool on_disk = false;
    for (std::size_t index = 0; index < rows.size(); ++index) {
      const Segment row = locate(index);
      const std::size_t bytes = row.extent.bytes;
      if (row.path == Path::resident) {
        device.download(to + index * bytes, bytes, row.data, bytes, bytes, 1);
      } else if (row.data != nullptr) {
        std::memcpy(to + index * bytes, row.data, bytes);
      } else {
        on_disk = true;
      }
    }
    return on_disk;
  }

  Segment locate(std::size_t index) const {
    const auto row = static_cast<std::uint32_t>(rows[index]);
    const Segment& segment = *(std::ranges::upper_bound(segments, row, {}, &Segment::first_row) - 1);
    return segment.part(row - segment.first_row, 1);
  }
};

/// Reads those rows of a lookup that are on disk. The first reads are submitted at once.
class RowReader {
 public:
  static std::uint64_t bounce_bytes(std::uint64_t row_bytes, std::size_t reads_in_flight) {
    return reads_in_flight * enclosing_bytes(row_bytes);
  }

  /// `bounce` is aligned to a page, and has bounce_bytes() for up to Ring::depth reads.
  RowReader(const RowLookup& lookup, Reader& io, std::span<std::byte> bounce)
      : lookup_{lookup},
        bytes_{lookup.segments.front().row_bytes()},
        bounce_{bounce},
        needs_bounce_{io.alignment() > 1},
        slots_{needs_bounce_ ? bounce.size() / enclosing_bytes(bytes_) : Ring::depth},
        reads_{io} {
    start_more();
  }

  void finish() {
    while (reads_.size() > 0) {
      const std::byte* const row = reads_.finish();
      std::byte* const to = targets_[finished_++ % Ring::depth];
      if (needs_bounce_) std::memcpy(to, row, bytes_);
      start_more();
    }
  }

 private:
  void start_more() {
    for (; next_ < lookup_.rows.size() && reads_.size() < slots_; ++next_) {
      const Segment row = lookup_.locate(next_);
      if (row.data != nullptr) continue;
      std::byte* const to = targets_[started_ % Ring::depth] = lookup_.to + next_ * bytes_;
      reads_.start(row.extent, needs_bounce_ ? &bounce_[started_ % slots_ * enclosing_bytes(bytes_)] : to);
      ++started_;
    }
  }

  RowLookup lookup_;
  std::size_t bytes_;
  std::span<std::byte> bounce_;
  bool needs_bounce_;
  std::size_t slots_;
  std::array<std::byte*, Ring::depth> targets_{};  // Of the reads in flight.
  ReadQueue reads_;
  std::size_t next_ = 0;
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
};

}  // namespace ntx::detail
