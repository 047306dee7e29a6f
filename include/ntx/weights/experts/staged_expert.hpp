// A slot of the staging ring, and the expert that is read into it bit by bit.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "ntx/weights/experts/delivery.hpp"

namespace ntx::detail {

class StagedExpert {
 public:
  static constexpr ExpertId nobody = ~0U;

  StagedExpert(const ExpertSet& experts, std::byte* slot, Reader& io, bool urgent)
      : experts_{experts}, slot_{slot}, alignment_{io.alignment()}, reads_{io, urgent} {}

  ExpertId id() const { return id_; }
  /// Where the expert's bytes go.
  std::byte* place() const { return place_; }
  std::uint64_t started_bytes() const { return started_; }
  bool is_settled() const { return reads_.size() == 0 && !is_owed_; }

  /// It must be settled.
  void assign(ExpertId id) {
    id_ = id;
    place_ = slot_;
    started_ = 0;
  }

  /// Starts reading about so many more bytes, and returns how many. They end with a page or a slice, so that no page is
  /// read twice.
  std::uint64_t read_more(std::uint64_t wanted) {
    const Expert& expert = experts_[id_];
    const std::uint64_t before = started_;
    SliceAddresses to = slices_in_ram(expert, place_);
    Expert part = expert;
    std::uint64_t skip = started_;
    for (std::size_t i = 0; i < part.size(); ++i) {
      Extent& extent = part[i].extent;
      const std::uint64_t done = std::min(skip, extent.bytes);
      const std::uint64_t left = left_after(wanted, started_ - before);
      skip -= done;
      to[i] += done;
      extent.offset += done;
      extent.bytes =
          left > 0 ? std::min(extent.bytes - done, round_up(extent.offset + left, page_bytes) - extent.offset) : 0;
      started_ += extent.bytes;
    }
    start_reading(reads_, part, to, alignment_);
    return started_ - before;
  }

  /// `home` is its slot in the RAM cache, if it has one. Unless some bytes are here already, they all go there.
  void read_rest(std::byte* home) {
    if (started_ == 0 && home != nullptr) place_ = home;
    read_more(file_bytes(experts_[id_]));
  }

  /// Follows that.
  void finish(const std::byte* home) {
    while (reads_.size() > 0) reads_.finish();
    is_owed_ = home != nullptr && home != place_;
  }

  /// Copies a finished expert to its home, unless it has lost that since.
  void bring_home(const ExpertCache& cache) {
    if (!std::exchange(is_owed_, false)) return;
    const Expert& expert = experts_[id_];
    if (std::byte* const home = cache.slots(id_).ram) std::memcpy(home, slot_, slot_size(expert).ram);
  }
  /// Waits for a wrong guess's reads, whose errors do not matter.
  void drop_reads() { reads_.abandon(); }
  void settle(const ExpertCache& cache) {
    drop_reads();
    bring_home(cache);
  }

 private:
  const ExpertSet& experts_;
  std::byte* slot_;
  std::size_t alignment_;
  ReadQueue reads_;
  ExpertId id_ = nobody;
  std::byte* place_ = nullptr;
  std::uint64_t started_ = 0;  // Counts through the slices.
  bool is_owed_ = false;       // To its home.
};

}  // namespace ntx::detail
