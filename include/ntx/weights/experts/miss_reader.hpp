// Reads an exchange's misses from disk into pinned RAM, from where the device copies them. Guesses stay in the staging
// ring and the cache never learns of them, so their timing changes no bit.
#pragma once

#include <algorithm>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "ntx/device/exchange.hpp"
#include "ntx/weights/experts/jobs.hpp"
#include "ntx/weights/experts/staged_expert.hpp"

namespace ntx::detail {

class MissReader {
 public:
  MissReader(const ExpertBooks& books, std::span<std::byte> staging, Reader& io, const Device& device) : books_{books} {
    if (!books.cache.uses_disk()) return;
    slot_bytes_ = slot_size(books.experts.all).ram;
    const std::size_t most_choices = std::size_t{most_lone_rows(books.experts.shape)} * books.experts.shape.used;
    for (std::size_t slot = 0; slot < std::min(staging.size() / slot_bytes_, most_choices + spare_slots); ++slot)
      slots_.emplace_back(books.experts, &staging[slot * slot_bytes_], io, device.info().own_memory);
    needed_.reserve(slots_.size());
  }

  /// Whether an exchange is the better way for the next pass, whose turns have so many choices. Ask once for each.
  bool suits(std::uint64_t choices, double disk_speed) {
    // An exchange copies nothing until a turn's last read has ended. With more for several rows, that costs what the
    // graph gains.
    constexpr double most_bytes_a_turn = mib(2);
    const ExpertShape& shape = books_.experts.shape;
    const std::uint64_t read = books_.traffic.found.disk;
    const double latest = static_cast<double>(read - std::exchange(read_before_, read)) / shape.layers;
    bytes_a_turn_ += (std::min(latest, 2 * most_bytes_a_turn) - bytes_a_turn_) / 8;
    const double longest_wait = static_cast<double>(choices * slot_bytes_) / disk_speed;
    return choices <= slots_.size() && (choices == shape.used || bytes_a_turn_ < most_bytes_a_turn) &&
           8 * longest_wait < ExpertExchange::patience_ns * 1e-9;
  }

  void start_pass() {
    for (StagedExpert& slot : slots_) slot.assign(StagedExpert::nobody);
    needed_.clear();
  }
  /// Also for one that has failed. Other passes have other uses for the staging ring.
  void end_pass() {
    for (StagedExpert& slot : slots_) slot.settle(books_.cache);
  }

  /// `jobs` are the turn's that are on disk. The device has finished the layers before.
  void start(std::uint32_t layer, std::span<const ExpertJob> jobs) {
    layer_ = layer;
    needed_.clear();
    for (const ExpertJob& job : jobs) {
      if (StagedExpert* const guessed = find(job.id)) needed_.push_back(guessed);
    }
    for (const ExpertJob& job : jobs) {
      StagedExpert* slot = find(job.id);
      if (slot == nullptr) slot = needed_.emplace_back(&make_room(job.id));
      books_.traffic.read_in_vain -= slot->started_bytes();
      slot->read_rest(books_.cache.slots(job.id).ram);
    }
  }
  /// Returns once RAM has them.
  void finish() {
    for (StagedExpert& slot : slots_) slot.bring_home(books_.cache);  // This thread would only wait.
    for (StagedExpert* const slot : needed_) slot->finish(books_.cache.slots(slot->id()).ram);
    for (StagedExpert& slot : slots_) {
      if (is_past(slot)) slot.drop_reads();
    }
  }

  /// Starts reading about so many more bytes of a later layer's expert, if it can have a slot. Returns how many.
  std::uint64_t guess(ExpertId id, std::uint64_t wanted) {
    StagedExpert* slot = find(id);
    if (slot == nullptr) {
      slot = free_slot();
      if (slot == nullptr) return 0;
      slot->assign(id);
    }
    const std::uint64_t bytes = slot->read_more(wanted);
    books_.traffic.read_in_vain += bytes;
    return bytes;
  }

  /// Where RAM has one of the turn's misses.
  std::byte* slot_of(ExpertId id) const {
    const auto staged = std::ranges::find(needed_, id, &StagedExpert::id);
    return staged != needed_.end() ? (*staged)->place() : books_.cache.slots(id).ram;
  }

 private:
  static constexpr std::size_t spare_slots = 8;  // For guesses, and for experts on their way to the RAM cache.

  bool is_needed(const StagedExpert& slot) const { return std::ranges::count(needed_, &slot) > 0; }
  /// Whether no turn will want what it holds.
  bool is_past(const StagedExpert& slot) const {
    return slot.id() == StagedExpert::nobody || (books_.experts.layer_of(slot.id()) <= layer_ && !is_needed(slot));
  }

  StagedExpert* find(ExpertId id) {
    const auto found = std::ranges::find(slots_, id, &StagedExpert::id);
    return found != slots_.end() ? &*found : nullptr;
  }

  /// The first, so that most reads land in the same few buffers.
  StagedExpert* free_slot() {
    const auto found =
        std::ranges::find_if(slots_, [&](const StagedExpert& slot) { return is_past(slot) && slot.is_settled(); });
    return found != slots_.end() ? &*found : nullptr;
  }

  StagedExpert& make_room(ExpertId id) {
    StagedExpert* slot = free_slot();
    if (slot == nullptr) {
      const auto worth = [&](const StagedExpert& one) { return std::pair{is_needed(one), !is_past(one)}; };
      slot = &*std::ranges::min_element(slots_, {}, worth);
      slot->settle(books_.cache);
    }
    slot->assign(id);
    return *slot;
  }

  ExpertBooks books_;
  std::uint64_t slot_bytes_ = 0;
  std::deque<StagedExpert> slots_;
  std::uint64_t read_before_ = 0;
  double bytes_a_turn_ = 0;  // From disk, in the last passes.
  // Of the turn.
  std::uint32_t layer_ = 0;
  std::vector<StagedExpert*> needed_;
};

}  // namespace ntx::detail
