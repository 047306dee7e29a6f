// Where each expert lies on the device, so that the device can look its choices up by itself.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "ntx/weights/experts/cache.hpp"
#include "ntx/weights/experts/mixture_memory.hpp"

namespace ntx::detail {

class ExpertDirectory {
 public:
  ExpertDirectory(const ExpertSet& experts, const ExpertCache& cache, const MixtureMemory& memory, Device& device)
      : experts_{experts}, cache_{cache}, memory_{memory}, device_{device} {
    for (ExpertId id = 0; id < experts.all.size(); ++id)
      is_uniform_ &= same_formats(experts[id], experts.of_layer(experts.layer_of(id)).front());
    is_complete_ = refresh().missing == 0;
  }

  /// One launch serves a layer's choices only if they have the same formats.
  bool is_uniform() const { return is_uniform_; }
  /// Whether the plan has every expert where the device computes, so that nothing ever changes.
  bool is_complete() const { return is_complete_; }

  RowGroup* on_device() const { return memory_.on_device<RowGroup>(memory_.layout.directory); }

  /// Must follow any change to the cache that the device has not made in its own copy too.
  void invalidate() { counts_.reset(); }

  struct Counts {
    std::size_t missing = 0;
    std::size_t on_disk = 0;  ///< Of those.
  };

  /// The device's last use of it must have ended.
  Counts refresh() {
    if (counts_) return *counts_;
    const bool in_vram = device_.info().own_memory;
    const std::span entries{memory_.on_host<RowGroup>(memory_.layout.directory), experts_.all.size()};
    Counts counts;
    for (ExpertId id = 0; id < entries.size(); ++id) {
      const auto [vram, ram] = cache_.slots(id);
      std::byte* const slot = in_vram ? vram : ram;
      counts.missing += slot == nullptr ? 1 : 0;
      counts.on_disk += cache_.slots(id).is_on_disk() ? 1 : 0;
      const auto [gate, up, down] = slot == nullptr ? SliceAddresses{}
                                    : in_vram       ? slices_in_vram(experts_[id], slot)
                                                    : slices_in_ram(experts_[id], slot);
      entries[id] = {.weights = {gate, up, down}, .expert = static_cast<std::uint16_t>(id % experts_.shape.experts)};
    }
    device_.upload(Queue::compute, reinterpret_cast<std::byte*>(on_device()), std::as_bytes(entries));
    counts_ = counts;
    return counts;
  }

 private:
  const ExpertSet& experts_;
  const ExpertCache& cache_;
  const MixtureMemory& memory_;
  Device& device_;
  bool is_uniform_ = true;
  bool is_complete_ = false;
  std::optional<Counts> counts_;  // Nothing while the device's copy is stale.
};

}  // namespace ntx::detail
