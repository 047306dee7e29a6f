// An array on the device whose end the expert cache fills while the owner has no use for it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "ntx/weights/experts/cache.hpp"

namespace ntx::detail {

class Loan {
 public:
  /// Cuts it into slots, in the sizes of the layers from `layer` on, which it advances. None is lent yet.
  Loan(const ExpertSet& experts, std::span<std::byte> array, std::uint32_t& layer) : array_{array} {
    for (std::uint64_t start = 0, size = 0; start + (size = slot_size(experts.of_layer(layer)).vram) <= array.size();
         start += size) {
      slots_.push_back({start, layer});
      layer = (layer + 1) % experts.shape.layers;
    }
    first_lent_ = slots_.size();
  }

  bool empty() const { return slots_.empty(); }

  /// Leaves the cache all slots past the first `busy` bytes. Returns whether it has taken any back.
  bool settle(std::uint64_t busy, ExpertCache& cache) {
    const std::size_t before =
        std::exchange(first_lent_, std::ranges::lower_bound(slots_, busy, {}, &Slot::offset) - slots_.begin());
    for (std::size_t index = first_lent_; index < before; ++index)
      cache.borrow(slots_[index].layer, &array_[slots_[index].offset]);
    if (first_lent_ <= before) return false;
    cache.give_back(array_.first(std::min<std::uint64_t>(busy, array_.size())));
    return true;
  }

 private:
  struct Slot {
    std::uint64_t offset;
    std::uint32_t layer;
  };

  std::span<std::byte> array_;
  std::vector<Slot> slots_;
  std::size_t first_lent_;
};

}  // namespace ntx::detail
