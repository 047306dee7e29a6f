// Reads an exchange's misses from disk into pinned RAM, from where the device copies them.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "ntx/device/exchange.hpp"
#include "ntx/weights/experts/early_read.hpp"
#include "ntx/weights/experts/jobs.hpp"
#include "ntx/weights/experts/prefetch.hpp"

namespace ntx::detail {

class MissReader {
 public:
  /// Misses that get no slot in RAM pass through `staging`.
  MissReader(const ExpertBooks& books, std::span<std::byte> staging, Reader& io, const Device& device)
      : books_{books},
        staging_{staging},
        slot_bytes_{slot_size(books.experts.all).ram},
        reads_{io, device.info().own_memory},
        prefetcher_{books.experts, io, device},
        last_slot_{left_after(staging.size() / slot_bytes_, 1)},
        early_{books, staging.data() + last_slot_ * slot_bytes_, io, device} {}

  /// Whether an exchange is the better way for the next pass, whose turns have so many choices. Ask once for each.
  bool suits(std::uint64_t choices, double disk_speed) {
    // An exchange copies nothing until a turn's last read has ended. With more, that costs what the graph gains,
    // unless the disk has a prefetch to go on with.
    constexpr double most_bytes_a_turn = mib(2);
    disk_speed_ = disk_speed;
    const std::uint64_t read = books_.traffic.found.disk;
    const double latest = static_cast<double>(read - std::exchange(read_before_, read)) / books_.experts.shape.layers;
    bytes_a_turn_ += (std::min(latest, 2 * most_bytes_a_turn) - bytes_a_turn_) / 8;
    const double longest_wait = static_cast<double>(choices * slot_bytes_) / disk_speed;
    const ExpertShape& shape = books_.experts.shape;
    const bool prefetches = Prefetcher::serves(books_.cache, shape, choices / shape.used);
    return choices * slot_bytes_ <= staging_.size() && choices * std::tuple_size_v<Expert> <= Ring::depth &&
           (prefetches || bytes_a_turn_ < most_bytes_a_turn) && 8 * longest_wait < ExpertExchange::patience_ns * 1e-9;
  }

  /// `jobs` are the turn's that are Way::read, and `guesses` are for the next layer. Returns once RAM has the turn's
  /// other misses, prefetched ones too.
  void start(std::uint32_t layer, std::span<const ExpertJob> jobs, std::span<const Choice> guesses) {
    jobs_ = jobs;
    const bool needs_last_slot = jobs.size() > last_slot_;
    if (needs_last_slot) early_.drop();
    for (const ExpertJob& job : jobs)
      early_.start_rest(reads_, job.id, slices_in_ram(books_.experts[job.id], slot_of(job.id)));
    early_.deliver();
    if (guesses.empty()) early_.drop();  // Other passes have other uses for its slot.
    if (const auto id = doubtful_miss(layer + 1, guesses); id && !needs_last_slot) early_.start(*id, disk_speed_);
    prefetcher_.advance(layer, guesses, books_.cache, books_.traffic);
  }
  void finish() {
    while (reads_.size() > 0) reads_.finish();
  }
  void abandon() {
    reads_.abandon();
    prefetcher_.abandon();
    early_.drop();
  }

  /// Where RAM has one of the turn's misses.
  std::byte* slot_of(ExpertId id) const {
    if (std::byte* const own = books_.cache.slots(id).ram) return own;
    return &staging_[(std::ranges::find(jobs_, id, &ExpertJob::id) - jobs_.begin()) * slot_bytes_];
  }

 private:
  /// The best guess that is on disk, unless the prefetch takes that and so keeps the disk busy.
  std::optional<ExpertId> doubtful_miss(std::uint32_t layer, std::span<const Choice> guesses) const {
    for (std::size_t rank = 0; rank < guesses.size(); ++rank) {
      const ExpertId id = layer * books_.experts.shape.experts + guesses[rank].expert;
      if (const auto [vram, ram] = books_.cache.slots(id); vram == nullptr && ram == nullptr)
        return rank < Prefetcher::trusted(guesses.size()) ? std::nullopt : std::optional{id};
    }
    return std::nullopt;
  }

  ExpertBooks books_;
  std::span<std::byte> staging_;
  std::uint64_t slot_bytes_;
  ReadQueue reads_;
  Prefetcher prefetcher_;
  std::size_t last_slot_;  // Of the staging ring, which is the early read's unless a turn needs it.
  EarlyRead early_;
  double disk_speed_ = 0;
  std::span<const ExpertJob> jobs_;
  std::uint64_t read_before_ = 0;
  double bytes_a_turn_ = 0;  // From disk, in the last passes.
};

}  // namespace ntx::detail
