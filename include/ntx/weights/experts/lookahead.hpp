// A long batch uses most experts, so the next layer's can cross PCIe while the device is busy with this layer and with
// attention. They borrow slots of the cache from the layers that are done.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "ntx/weights/experts/jobs.hpp"

namespace ntx::detail {

class Lookahead {
 public:
  Lookahead(const ExpertSet& experts, ExpertCache& cache, Device& device)
      : experts_{experts},
        cache_{cache},
        device_{device},
        was_used_(experts.all.size(), true),
        arrived_{device.make_event()} {
    wanted_.reserve(experts.shape.experts);
  }

  /// A shorter batch, such as an agent's turn, leaves so many experts unused that it moves only those that it has
  /// chosen.
  static bool pays(const ExpertShape& shape, std::uint32_t rows) {
    constexpr std::uint32_t least_mean_rows = 32;
    return rows * shape.used >= least_mean_rows * shape.experts;
  }

  /// Some experts are rare even in a long text. Those that the last long batch did without are left where they are.
  void note(std::uint32_t layer, std::span<const ExpertJob> jobs) {
    std::fill_n(was_used_.begin() + layer * experts_.shape.experts, experts_.shape.experts, false);
    for (const ExpertJob& job : jobs) was_used_[job.id] = true;
  }

  /// Starts the copies. The device has finished the turns before the cache's present one, and `layer` has the next.
  void send(std::uint32_t layer) {
    if (layer >= experts_.shape.layers) return;
    wanted_.clear();
    for (ExpertId id = layer * experts_.shape.experts; id < (layer + 1) * experts_.shape.experts; ++id) {
      if (was_used_[id] && cache_.slots(id).vram == nullptr && cache_.slots(id).ram != nullptr) wanted_.push_back(id);
    }
    std::ranges::sort(wanted_, {}, [&](ExpertId id) { return std::pair{-cache_.worth(id), id}; });
    wanted_.resize(cache_.reserve_ahead(wanted_));
    for (const ExpertId id : wanted_) upload_expert(device_, experts_[id], cache_.slots(id));
    if (!wanted_.empty()) arrived_->record(Queue::copy);
  }

  /// Makes the device's later work wait for what was sent.
  void receive() {
    if (!wanted_.empty()) arrived_->hold(Queue::compute);
    wanted_.clear();
  }

 private:
  const ExpertSet& experts_;
  ExpertCache& cache_;
  Device& device_;
  std::vector<bool> was_used_;
  std::vector<ExpertId> wanted_;
  std::unique_ptr<Event> arrived_;
};

}  // namespace ntx::detail
