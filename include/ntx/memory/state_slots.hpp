// The slots that hold recurrent states. A state belongs to the cell that its text ends with, so sequences that share
// the cell share the state, and it goes when the cell does.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "ntx/device/recurrence.hpp"
#include "ntx/memory/cell.hpp"

namespace ntx::detail {

/// From the least worth to the most.
enum class StateUse : std::uint8_t {
  passing,     ///< Of a round of guesses. Spare, and freed once its sequence goes on from a later one.
  spare,       ///< It may serve, but goes first.
  end,         ///< Of a sequence.
  checkpoint,  ///< Where texts are likely to fork. Its own sequence goes on in another slot.
};

/// What a state may take its slot from, if none is free or spare.
enum class Evicts : std::uint8_t { nothing, unneeded, anything };

class StateSlots {
 public:
  StateSlots(std::span<const Cell> cells, std::uint32_t count)
      : cells_{cells}, slots_(count), slot_of_(count > 0 ? cells.size() : 0) {}

  std::uint32_t size() const { return static_cast<std::uint32_t>(slots_.size()); }

  std::uint32_t find(CellId cell) const {
    return cell != no_cell && slots_[slot_of_[cell]].claim.holds(cells_, cell) ? slot_of_[cell] : no_slot;
  }
  bool is_free(std::uint32_t slot) const { return !slots_[slot].claim.holds(cells_); }
  CellId cell(std::uint32_t slot) const { return slots_[slot].claim.cell; }
  StateUse& use(std::uint32_t slot) { return slots_[slot].use; }
  StateUse use(std::uint32_t slot) const { return slots_[slot].use; }

  void start_pass() {
    now_ += 2;  // What is touched at its start is younger than all that the last pass used.
    for (Slot& slot : slots_) slot.needs = 0;
  }
  /// A sequence that is to go on needs its last state. Its first, after the system prompt, stays young meanwhile.
  void note_running(std::span<const CellId> trunk) {
    const auto [first, last] = outermost_of(trunk);
    if (last == nullptr) return;
    ++last->needs;
    first->used = now_ - 1;
  }
  /// Otherwise a sequence that guesses would go round all slots, and leave no spare state of an earlier text. It
  /// keeps the states that it would go on from now, and after a rollback to that length.
  void free_passed(std::span<const CellId> trunk, std::size_t rollback) {
    const Slot* const last = outermost_of(trunk).second;
    const Slot* const fallback = outermost_of(trunk.first(std::min(rollback, trunk.size()))).second;
    for (Slot& slot : slots_) {
      if (slot.use != StateUse::passing || &slot == last || &slot == fallback) continue;
      if (is_in(trunk, slot) && cells_[slot.claim.cell].holders == 1) slot.claim = {};
    }
  }
  /// By how many sequences.
  std::uint32_t needs(std::uint32_t slot) const { return slots_[slot].needs; }
  /// Keeps take() from a slot that the pass reads.
  void hold(std::uint32_t slot) { slots_[slot].used = now_; }

  /// Finds a slot for the pass to write a cell's state to.
  std::uint32_t take(CellId cell, StateUse use, Evicts evicts) {
    const auto slot = static_cast<std::uint32_t>(
        std::ranges::min_element(slots_, {}, [&](const Slot& one) { return rank(one); }) - slots_.begin());
    const auto [held, needed, live, wanted, used] = rank(slots_[slot]);
    if (held || (needed && evicts < Evicts::anything) || (wanted && evicts < Evicts::unneeded)) return no_slot;
    return assign(slot, cell, use);
  }
  std::uint32_t assign(std::uint32_t slot, CellId cell, StateUse use) {
    slots_[slot] = {{cells_, cell}, use, now_, now_};
    return slot_of_[cell] = slot;
  }

  /// Forgets what a pass that failed was writing.
  void abandon_pass() {
    for (Slot& slot : slots_) {
      if (slot.written == now_) slot = {};
    }
  }

  /// The cells that have states, the most valuable last.
  std::vector<CellId> by_worth() const {
    std::vector<Slot> sorted = slots_;
    std::ranges::sort(sorted, {}, [&](const Slot& one) { return rank(one); });
    std::vector<CellId> found;
    for (const Slot& slot : sorted) {
      if (slot.claim.holds(cells_)) found.push_back(slot.claim.cell);
    }
    return found;
  }

 private:
  struct Slot {
    CellClaim claim;
    StateUse use = StateUse::spare;
    std::uint64_t used = 0;
    std::uint64_t written = 0;
    std::uint32_t needs = 0;
  };

  std::uint32_t position(const Slot& slot) const { return cells_[slot.claim.cell].position; }
  bool is_in(std::span<const CellId> trunk, const Slot& slot) const {
    return slot.claim.holds(cells_) && position(slot) < trunk.size() && trunk[position(slot)] == slot.claim.cell;
  }
  /// Its first state and its last, or nulls.
  std::pair<Slot*, Slot*> outermost_of(std::span<const CellId> trunk) {
    Slot* first = nullptr;
    Slot* last = nullptr;
    for (Slot& slot : slots_) {
      if (!is_in(trunk, slot)) continue;
      if (first == nullptr || position(slot) < position(*first)) first = &slot;
      if (last == nullptr || position(slot) > position(*last)) last = &slot;
    }
    return {first, last};
  }

  /// Of the free slots the last that was used goes first, since the expert cache may have borrowed the others.
  std::tuple<bool, bool, bool, bool, std::uint64_t> rank(const Slot& slot) const {
    const bool live = slot.claim.holds(cells_);
    return {slot.used == now_, slot.needs > 0, live, live && slot.use > StateUse::spare, live ? slot.used : ~slot.used};
  }

  std::span<const Cell> cells_;
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> slot_of_;  // By cell. Only right if that slot claims the cell.
  std::uint64_t now_ = 0;
};

}  // namespace ntx::detail
