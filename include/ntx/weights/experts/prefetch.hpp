// Keeps the disk busy between layers, with experts that the next one will probably want.
#pragma once

#include <span>

#include "ntx/device/routing.hpp"
#include "ntx/tier/expert_traffic.hpp"
#include "ntx/weights/experts/cache.hpp"
#include "ntx/weights/experts/delivery.hpp"

namespace ntx::detail {

class Prefetcher {
 public:
  Prefetcher(const ExpertSet& experts, Reader& io, const Device& device)
      : experts_{experts}, io_{io}, reads_{io, device.info().own_memory} {}

  /// The last ranks are wrong too often to be worth the disk's time.
  static std::size_t trusted(std::size_t guesses) { return guesses * 3 / 4; }

  /// Starts reading the guesses for `layer` into the RAM cache.
  void start(std::uint32_t layer, std::span<const Choice> guesses, ExpertCache& cache, ExpertTraffic& traffic) {
    for (const Choice& guess : guesses.first(trusted(guesses.size()))) {
      const ExpertId id = layer * experts_.shape.experts + guess.expert;
      if (!cache.reserve(id)) continue;
      traffic.read_in_vain += file_bytes(experts_[id]);
      start_reading(reads_, experts_[id], slices_in_ram(experts_[id], cache.slots(id).ram), io_.alignment());
    }
  }
  void finish() {
    while (reads_.size() > 0) reads_.finish();
  }

  void abandon() { reads_.abandon(); }

 private:
  static_assert(Routing::most_used * std::tuple_size_v<Expert> <= Ring::depth);

  const ExpertSet& experts_;
  Reader& io_;
  ReadQueue reads_;
};

}  // namespace ntx::detail
