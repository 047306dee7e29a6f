// Who has which slot of VRAM and of RAM. It only keeps the books; its caller moves the bytes.
#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "ntx/experts/store.hpp"
#include "ntx/tier/cache_rule.hpp"

namespace ntx::detail {

struct AnyCacheRule {
  template <tier::CacheRule Rule>
  static AnyCacheRule of(const Rule& rule) {
    return {
        [rule](double worth, double uses, double now) { return rule.after_use(worth, uses, now); },
        [rule](double newcomer, double resident, double now) { return rule.pays_to_move(newcomer, resident, now); }};
  }

  std::function<double(double, double, double)> after_use;
  std::function<bool(double, double, double)> pays_to_move;
};

/// A turn is one layer of one pass. An expert that a turn uses or moves keeps its slots until the next.
class ExpertCache {
 public:
  /// Whether the pass would make a copy anyway.
  enum class Copy { needed, extra };

  /// What must be copied from a newcomer's slot in VRAM to RAM first, if anything.
  struct Promotion {
    std::optional<ExpertId> written_back;
  };

  /// Layers whose experts have the same size share their slots.
  ExpertCache(const ExpertSet& experts, std::span<const ExpertSlots> slots, AnyCacheRule rule)
      : per_layer_{experts.shape.experts}, rule_{std::move(rule)}, entries_(slots.size()) {
    for (std::uint32_t layer = 0; layer < experts.shape.layers; ++layer)
      layer_pools_.push_back(&pools_[slot_size(experts.of_layer(layer))]);
    for (ExpertId id = 0; id < slots.size(); ++id) {
      const auto [vram, ram] = entries_[id].slots = slots[id];
      if (vram != nullptr) pool_of(id).vram.push_back({vram, id});
      if (ram != nullptr) pool_of(id).ram.push_back({ram, id});
      uses_disk_ |= vram == nullptr && ram == nullptr;
    }
  }

  /// A long prompt says much about what comes next, but should not drown out the tokens that follow it.
  void start_pass(std::uint32_t rows) {
    constexpr std::uint32_t most_tokens = 16;
    now_ += std::min(rows, most_tokens);
    use_of_a_row_ = static_cast<double>(std::min(rows, most_tokens)) / rows;
    batch_ = rows > 1;
  }
  void start_turn() {
    ++turn_;
    weakest_.reset();
  }
  void use(ExpertId id, std::uint32_t rows) {
    Entry& entry = entries_[id];
    entry.worth = rule_.after_use(entry.worth, rows * use_of_a_row_, now_);
    entry.turn = turn_;
  }

  const ExpertSlots& slots(ExpertId id) const { return entries_[id].slots; }
  double worth(ExpertId id) const { return entries_[id].worth; }

  /// Gives a slot in VRAM to an expert of this turn, if it deserves one.
  std::optional<Promotion> promote(ExpertId id, Copy copy) {
    if (!weakest_) weakest_ = cheapest(pool_of(id).vram, id, [](const Entry& entry) { return entry.worth; });
    Slot* const slot = *weakest_;
    if (slot == nullptr) return std::nullopt;
    Promotion promotion;
    if (const std::optional<ExpertId> loser = slot->holder) {
      // Beside a read from disk, one more copy is nothing.
      const bool homeless = slots(*loser).ram == nullptr;
      const bool extra = copy == Copy::extra || (homeless && slots(id).ram != nullptr);
      if (!(worth(id) > worth(*loser)) || (extra && !rule_.pays_to_move(worth(id), worth(*loser), now_)))
        return std::nullopt;
      if (homeless && admit(*loser)) promotion.written_back = loser;
      if (slots(*loser).ram == nullptr && !uses_disk_) return std::nullopt;
      entries_[*loser].turn = turn_;
    }
    hand(*slot, id, &ExpertSlots::vram);
    weakest_.reset();
    return promotion;
  }

  /// Gives a slot in RAM to an expert, if it deserves one. Copies of what VRAM has go first, the safest there first.
  bool admit(ExpertId id) {
    const auto price = [](const Entry& entry) {
      return std::pair{entry.slots.vram == nullptr, entry.slots.vram == nullptr ? entry.worth : -entry.worth};
    };
    Slot* const slot = cheapest(pool_of(id).ram, id, price);
    if (slot == nullptr) return false;
    if (slot->holder && slots(*slot->holder).vram == nullptr && !(uses_disk_ && worth(id) > worth(*slot->holder)))
      return false;
    hand(*slot, id, &ExpertSlots::ram);
    return true;
  }

  /// After a turn that failed, frees the slots that it gave out, since their bytes may not have come.
  void abandon_turn() {
    const auto free_new = [&](std::vector<Slot>& tier, std::byte* ExpertSlots::* own) {
      for (Slot& slot : tier) {
        if (slot.holder && slot.given_in == turn_) entries_[*std::exchange(slot.holder, {})].slots.*own = nullptr;
      }
    };
    for (auto& [size, pool] : pools_) {
      free_new(pool.vram, &ExpertSlots::vram);
      free_new(pool.ram, &ExpertSlots::ram);
    }
  }

 private:
  struct Entry {
    ExpertSlots slots;
    double worth = 0;
    std::uint64_t turn = 0;  // The last that held it in place.
  };
  struct Slot {
    std::byte* data = nullptr;
    std::optional<ExpertId> holder;
    std::uint64_t given_in = 0;
  };
  struct Pool {
    std::vector<Slot> vram;
    std::vector<Slot> ram;
  };

  Pool& pool_of(ExpertId id) { return *layer_pools_[id / per_layer_]; }

  /// A free slot, or else the one whose holder has the least price. A batch goes through most experts, and would drive
  /// out those of later layers just before it needs them, so it takes only what its own layer has or VRAM has too.
  template <class Price>
  Slot* cheapest(std::vector<Slot>& tier, ExpertId newcomer, const Price& price) {
    const ExpertId first_of_layer = newcomer / per_layer_ * per_layer_;
    Slot* best = nullptr;
    decltype(price(Entry{})) least{};
    for (Slot& slot : tier) {
      if (!slot.holder) return &slot;
      const Entry& entry = entries_[*slot.holder];
      const bool spare_copy = slot.data == entry.slots.ram && entry.slots.vram != nullptr;
      if (entry.turn == turn_ || (batch_ && !spare_copy && *slot.holder - first_of_layer >= per_layer_)) continue;
      if (const auto own = price(entry); best == nullptr || own < least) {
        best = &slot;
        least = own;
      }
    }
    return best;
  }

  void hand(Slot& slot, ExpertId id, std::byte* ExpertSlots::* own) {
    if (slot.holder) entries_[*slot.holder].slots.*own = nullptr;
    entries_[id].slots.*own = slot.data;
    slot.holder = id;
    slot.given_in = turn_;
  }

  std::uint32_t per_layer_;
  AnyCacheRule rule_;
  std::vector<Entry> entries_;
  std::map<SlotSize, Pool> pools_;
  std::vector<Pool*> layer_pools_;
  bool uses_disk_ = false;  // If the plan left nothing on disk, no expert is ever dropped there.
  double now_ = 0;
  double use_of_a_row_ = 1;
  bool batch_ = false;
  std::uint64_t turn_ = 0;
  std::optional<Slot*> weakest_;  // In VRAM, for this turn.
};

}  // namespace ntx::detail
