// A guess that is too doubtful for a prefetch still gets its first bytes read, about as many as fill the disk's pause
// between two layers. A wrong guess then costs little.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "ntx/weights/experts/delivery.hpp"
#include "ntx/weights/experts/jobs.hpp"

namespace ntx::detail {

class EarlyRead {
 public:
  /// `slot` has room for an expert.
  EarlyRead(const ExpertBooks& books, std::byte* slot, Reader& io, const Device& device)
      : experts_{books.experts}, traffic_{books.traffic}, slot_{slot}, io_{io}, read_{io, device.info().own_memory} {}

  /// Drops the last guess.
  void start(ExpertId id, double disk_speed) {
    drop();
    Extent first = experts_[id][0].extent;
    // It ends with a page, so that no page is read twice.
    const auto wanted = static_cast<std::uint64_t>(disk_speed * pause_seconds);
    first.bytes = std::min(first.bytes, round_up(first.offset + wanted + 1, page_bytes) - first.offset);
    read_.start(first, slot_);
    guess_ = {id, first.bytes};
    traffic_.read_in_vain += first.bytes;
  }

  /// Starts the reads of an expert, but for the bytes that deliver() will bring.
  void start_rest(ReadQueue& reads, ExpertId id, SliceAddresses to) {
    Expert rest = experts_[id];
    if (guess_ && guess_->id == id) {
      guess_->to = to[0];
      to[0] += guess_->bytes;
      rest[0].extent.offset += guess_->bytes;
      rest[0].extent.bytes -= guess_->bytes;
    }
    start_reading(reads, rest, to, io_.alignment());
  }

  /// Follows a layer's start_rest(). It does not wait for a wrong guess.
  void deliver() {
    if (const std::optional<Guess> guess = std::exchange(guess_, std::nullopt); guess && guess->to != nullptr) {
      std::memcpy(guess->to, read_.finish(), guess->bytes);
      traffic_.read_in_vain -= guess->bytes;
    }
  }

  /// Returns once the slot is free.
  void drop() {
    guess_.reset();
    read_.abandon();
  }

 private:
  static constexpr double pause_seconds = 130e-6;  // About a layer's work.

  struct Guess {
    ExpertId id;
    std::uint64_t bytes;
    std::byte* to = nullptr;  ///< If it is right.
  };

  const ExpertSet& experts_;
  ExpertTraffic& traffic_;
  std::byte* slot_;
  Reader& io_;
  ReadQueue read_;
  std::optional<Guess> guess_;
};

}  // namespace ntx::detail
