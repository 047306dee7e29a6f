// The slots of one memory, and which of them is given up next.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ntx/weights/experts/store.hpp"

namespace ntx::detail {

struct CacheEntry {
  ExpertSlots slots;
  double worth = 0;
  std::uint64_t turn = 0;  ///< The last that holds it in place.
  bool borrowed = false;   ///< Its slot in VRAM, if it has one, is on loan, and can be taken back before any pass.

  /// Whether it could do without a slot in RAM.
  bool is_safe_in_vram() const { return slots.vram != nullptr && !borrowed; }
};

class CacheLevel {
 public:
  /// A slot that can be had.
  struct Offer {
    std::byte* data = nullptr;
    std::optional<ExpertId> holder;
  };

  /// `entries` must outlive it. Layers whose experts have the same size share their slots.
  CacheLevel(const ExpertSet& experts, std::span<CacheEntry> entries, std::byte* ExpertSlots::* own)
      : per_layer_{experts.shape.experts}, entries_{entries}, own_{own}, given_in_(entries.size()) {
    for (std::uint32_t layer = 0; layer < experts.shape.layers; ++layer)
      layers_.push_back({.free_slots = &free_slots_[slot_size(experts.of_layer(layer))]});
  }
  CacheLevel(const CacheLevel&) = delete;
  CacheLevel& operator=(const CacheLevel&) = delete;

  /// Must follow every change to an entry.
  void notice(ExpertId id) { layers_[id / per_layer_].known_until = 0; }

  /// Will do in its place if the entry is held from `turn` on, which spares that turn a search.
  void notice_hold(ExpertId id, std::uint64_t turn) {
    Layer& layer = layers_[id / per_layer_];
    layer.known_until = layer.cheapest && layer.cheapest->holder == id ? 0 : std::min(layer.known_until, turn);
  }

  bool share_slots(ExpertId a, ExpertId b) const {
    return layers_[a / per_layer_].free_slots == layers_[b / per_layer_].free_slots;
  }

  /// A free slot, or else the cheapest that `turn` does not hold. A batch goes through most experts, and would drive
  /// out those of later layers just before it needs them, so it takes only its own layer's slots and spare copies.
  /// Micro-batches rely on that: one may still read the last layer's.
  std::optional<Offer> offer(ExpertId newcomer, std::uint64_t turn, bool batch) {
    const std::uint32_t own_layer = newcomer / per_layer_;
    const std::vector<std::byte*>* const free_slots = layers_[own_layer].free_slots;
    if (!free_slots->empty()) return Offer{free_slots->back(), std::nullopt};
    std::optional<Price> least;
    for (std::uint32_t layer = 0; layer < layers_.size(); ++layer) {
      if (layers_[layer].free_slots != free_slots) continue;
      const std::optional<Price>& price = cheapest_of(layer, turn);
      if (!price || (batch && layer != own_layer && price->is_needed)) continue;
      if (!least || *price < *least) least = price;
    }
    if (!least) return std::nullopt;
    return Offer{entries_[least->holder].slots.*own_, least->holder};
  }

  /// The slot's bytes will have come when `turn` ends.
  void hand(const Offer& offer, ExpertId id, std::uint64_t turn) {
    if (offer.holder) {
      entries_[*offer.holder].slots.*own_ = nullptr;
    } else {
      layers_[id / per_layer_].free_slots->pop_back();
    }
    entries_[id].slots.*own_ = offer.data;
    given_in_[id] = turn;
  }

  /// Up to `count` slots of VRAM for a layer that a long batch is about to reach: free ones, and then those whose
  /// holders RAM has too. The layers that the batch has done with give theirs first.
  void offer_ahead(std::uint32_t layer, std::size_t count, std::uint64_t turn, std::vector<Offer>& offers) const {
    const std::vector<std::byte*>* const free_slots = layers_[layer].free_slots;
    offers.clear();
    for (auto slot = free_slots->rbegin(); slot != free_slots->rend() && offers.size() < count; ++slot)
      offers.push_back({*slot, std::nullopt});
    const std::size_t free = offers.size();
    for (std::uint32_t other = 0; other < layers_.size(); ++other) {
      if (other == layer || layers_[other].free_slots != free_slots) continue;
      for (ExpertId id = other * per_layer_; id < (other + 1) * per_layer_; ++id) {
        const auto& [slots, worth, held_until, borrowed] = entries_[id];
        if (slots.vram != nullptr && slots.ram != nullptr && held_until < turn) offers.push_back({slots.vram, id});
      }
    }
    const auto price = [&](const Offer& offer) {
      return Price{*offer.holder / per_layer_ > layer, entries_[*offer.holder].worth, *offer.holder};
    };
    count = std::min(count, offers.size());
    const std::span held = std::span{offers}.subspan(free);
    std::ranges::partial_sort(held, held.begin() + (count - free), {}, price);
    offers.resize(count);
  }

  /// Does ahead of `turn` what offer() would find to do then.
  void prepare(std::uint64_t turn) {
    for (std::uint32_t layer = 0; layer < layers_.size(); ++layer) cheapest_of(layer, turn);
  }

  void add_slot(std::uint32_t layer, std::byte* slot) { layers_[layer].free_slots->push_back(slot); }
  template <class Condition>
  void drop_free_slots(const Condition& condition) {
    for (auto& [size, slots] : free_slots_) std::erase_if(slots, condition);
  }

  void free_those_given_since(std::uint64_t turn) {
    for (ExpertId id = 0; id < entries_.size(); ++id) {
      std::byte*& slot = entries_[id].slots.*own_;
      if (slot != nullptr && given_in_[id] >= turn)
        layers_[id / per_layer_].free_slots->push_back(std::exchange(slot, nullptr));
      notice(id);
    }
  }

 private:
  /// RAM's copies of what VRAM has go first, the safest there first.
  struct Price {
    bool is_needed = true;
    double worth = 0;
    ExpertId holder = 0;

    auto operator<=>(const Price&) const = default;
  };

  /// A turn changes few layers, so each one's cheapest is remembered.
  struct Layer {
    std::vector<std::byte*>* free_slots = nullptr;
    std::optional<Price> cheapest;
    std::uint64_t known_until = 0;
  };

  const std::optional<Price>& cheapest_of(std::uint32_t index, std::uint64_t turn) {
    Layer& layer = layers_[index];
    if (layer.known_until >= turn) return layer.cheapest;
    layer.cheapest.reset();
    layer.known_until = std::numeric_limits<std::uint64_t>::max();
    for (ExpertId id = index * per_layer_; id < (index + 1) * per_layer_; ++id) {
      const CacheEntry& entry = entries_[id];
      if (entry.slots.*own_ == nullptr) continue;
      if (entry.turn >= turn) {
        layer.known_until = turn;
        continue;
      }
      const bool spare = own_ == &ExpertSlots::ram && entry.is_safe_in_vram();
      const Price price{!spare, spare ? -entry.worth : entry.worth, id};
      if (!layer.cheapest || price < *layer.cheapest) layer.cheapest = price;
    }
    return layer.cheapest;
  }

  std::uint32_t per_layer_;
  std::span<CacheEntry> entries_;
  std::byte* ExpertSlots::* own_;
  std::vector<std::uint64_t> given_in_;  // By expert.
  std::map<SlotSize, std::vector<std::byte*>> free_slots_;
  std::vector<Layer> layers_;
};

}  // namespace ntx::detail
