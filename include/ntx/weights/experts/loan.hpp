// Between long passes, the expert cache fills their scratch. A pass takes back only what its rows need.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <span>
#include <utility>
#include <vector>

#include "ntx/weights/experts/cache.hpp"
#include "ntx/weights/experts/mixture_memory.hpp"

namespace ntx::detail {

class ScratchLoan {
 public:
  /// Cuts the arrays into slots, in the sizes of all layers alike.
  ScratchLoan(const ExpertSet& experts, std::span<const IdleScratch> arrays) {
    std::uint32_t layer = 0;
    for (const auto& [bytes, needs] : arrays) {
      std::uint64_t start = needs.front().bytes;
      for (std::uint64_t size = 0; start + (size = slot_size(experts.of_layer(layer)).vram) <= bytes.size();
           start += size) {
        const auto beyond = std::ranges::upper_bound(needs, start, {}, &ScratchNeed::bytes);
        slots_.push_back({&bytes[start], layer, std::prev(beyond)->rows});
        layer = (layer + 1) % experts.shape.layers;
      }
    }
  }

  /// Leaves the cache the slots that a pass of so many rows spares. Returns whether that has changed any.
  bool settle(std::uint32_t rows, ExpertCache& cache) {
    if (rows == rows_) return false;
    const std::uint32_t before = std::exchange(rows_, rows);
    const auto changes = [&](const Slot& slot) { return (before <= slot.most_rows) != (rows <= slot.most_rows); };
    if (std::ranges::none_of(slots_, changes)) return false;
    if (rows > before) {
      cache.give_back([&](const std::byte* data) {
        const auto slot = std::ranges::lower_bound(slots_, data, std::less{}, &Slot::data);
        return rows > slot->most_rows;
      });
      return true;
    }
    for (const Slot& slot : slots_) {
      if (changes(slot)) cache.borrow(slot.layer, slot.data);
    }
    return true;
  }

 private:
  struct Slot {
    std::byte* data;
    std::uint32_t layer;
    std::uint32_t most_rows;  ///< Of the passes that leave it alone.
  };

  std::vector<Slot> slots_;   // In the order of their addresses.
  std::uint32_t rows_ = ~0U;  // Of the last pass.
};

}  // namespace ntx::detail
