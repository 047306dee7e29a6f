// Reads an exchange's misses from disk into pinned RAM, from where the device copies them.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "ntx/device/exchange.hpp"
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
        io_{io},
        reads_{io, device.info().own_memory},
        prefetcher_{books.experts, io, device} {}

  /// Whether an exchange is the better way for the next pass, whose turns have so many choices. Ask once for each.
  bool suits(std::uint64_t choices, double disk_speed) {
    // An exchange copies nothing until a turn's last read has ended. With more, that costs what the graph gains,
    // unless the disk has a prefetch to go on with.
    constexpr double most_bytes_a_turn = mib(2);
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
    for (const ExpertJob& job : jobs) {
      const Expert& expert = books_.experts[job.id];
      start_reading(reads_, expert, slices_in_ram(expert, slot_of(job.id)), io_.alignment());
    }
    prefetcher_.advance(layer, guesses, books_.cache, books_.traffic);
  }
  void finish() {
    while (reads_.size() > 0) reads_.finish();
  }
  void abandon() {
    reads_.abandon();
    prefetcher_.abandon();
  }

  /// Where RAM has one of the turn's misses.
  std::byte* slot_of(ExpertId id) const {
    if (std::byte* const own = books_.cache.slots(id).ram) return own;
    return &staging_[(std::ranges::find(jobs_, id, &ExpertJob::id) - jobs_.begin()) * slot_bytes_];
  }

 private:
  ExpertBooks books_;
  std::span<std::byte> staging_;
  std::uint64_t slot_bytes_;
  Reader& io_;
  ReadQueue reads_;
  Prefetcher prefetcher_;
  std::span<const ExpertJob> jobs_;
  std::uint64_t read_before_ = 0;
  double bytes_a_turn_ = 0;  // From disk, in the last passes.
};

}  // namespace ntx::detail
