// Keeps the disk busy between layers, with experts that the next one will probably want.
#pragma once

#include <array>
#include <span>

#include "ntx/device/routing.hpp"
#include "ntx/tier/expert_traffic.hpp"
#include "ntx/weights/experts/cache.hpp"
#include "ntx/weights/experts/delivery.hpp"

namespace ntx::detail {

class Prefetcher {
 public:
  Prefetcher(const ExpertSet& experts, Reader& io, const Device& device)
      : experts_{experts},
        io_{io},
        reads_{ReadQueue{io, device.info().own_memory}, ReadQueue{io, device.info().own_memory}} {}

  /// The last ranks are wrong too often to be worth a whole read.
  static std::size_t trusted(std::size_t guesses) { return guesses * 5 / 8; }

  /// Whether it reads anything in a pass of so many rows.
  static bool serves(const ExpertCache& cache, const ExpertShape& shape, std::size_t rows) {
    return rows == 1 && cache.can_reserve() && trusted(shape.used) > 0;
  }

  /// Starts reading the guesses for the layer after this one into the RAM cache, and then waits for this one's. So the
  /// disk has its next reads before it runs out. The layer's own reads should have started.
  void advance(std::uint32_t layer, std::span<const Choice> guesses, ExpertCache& cache, ExpertTraffic& traffic) {
    for (const Choice& guess : guesses.first(trusted(guesses.size()))) {
      const ExpertId id = (layer + 1) * experts_.shape.experts + guess.expert;
      if (!cache.reserve(id)) continue;
      traffic.read_in_vain += file_bytes(experts_[id]);
      start_reading(reads_[(layer + 1) % 2], experts_[id], slices_in_ram(experts_[id], cache.slots(id).ram),
                    io_.alignment());
    }
    for (ReadQueue& own = reads_[layer % 2]; own.size() > 0;) own.finish();
  }

  void abandon() {
    for (ReadQueue& reads : reads_) reads.abandon();
  }

 private:
  static_assert(Routing::most_used * std::tuple_size_v<Expert> <= Ring::depth);

  const ExpertSet& experts_;
  Reader& io_;
  std::array<ReadQueue, 2> reads_;  // By the layer's parity.
};

}  // namespace ntx::detail
