// The cells of sliding-window layers: a ring that all sequences share, and that reuses its oldest entries. It passes
// over the windows before sequences' ends and checkpoints, for as long as it has others.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "ntx/memory/state_slots.hpp"

namespace ntx::detail {

class WindowRing {
 public:
  WindowRing(std::span<const Cell> cells, std::uint32_t window, std::uint32_t size)
      : cells_{cells}, window_{window}, entries_(size), entry_of_(size > 0 ? cells.size() : 0) {}

  bool has(CellId cell) const { return entries_[entry_of_[cell]].claim.holds(cells_, cell); }
  std::uint32_t entry_of(CellId cell) const { return entry_of_[cell]; }

  /// The last cell up to `cell` whose successor finds all its window, or no_cell.
  CellId last_whole(CellId cell) const {
    std::uint32_t present = 0;
    for (CellId at = cell; at != no_cell && present + 1 < window_; at = cells_[at].previous) {
      present = has(at) ? present + 1 : 0;
      if (present == 0) cell = cells_[at].previous;
    }
    return cell;
  }

  void start_pass() {
    ++now_;
    held_ = 0;
  }
  /// Whether the pass can have so many more entries.
  bool has_room(std::uint64_t count) const {
    return entries_.size() >= cells_.size() || held_ + count <= entries_.size();
  }
  /// Keeps what the cell's successor sees.
  void hold_window(CellId cell) {
    for_window(cell, [&](Entry& entry) { held_ += std::exchange(entry.used, now_) != now_ ? 1 : 0; });
  }
  /// Makes sure that there will be an entry for a row of the pass.
  void reserve(CellId cell) {
    if (!has(cell) || std::exchange(entries_[entry_of_[cell]].used, now_) != now_) ++held_;
  }
  /// Follows all the pass's holds and reservations.
  void assign(CellId cell, const StateSlots& kept) {
    if (has(cell)) return;
    while (!reusable_.empty() && entries_[reusable_.back()].used >= listed_) reusable_.pop_back();
    if (reusable_.empty()) list_reusable(kept.by_worth());
    entries_[entry_of_[cell] = reusable_.back()] = {{cells_, cell}, now_, now_};
    reusable_.pop_back();
  }

  /// Forgets what a pass that failed was writing.
  void abandon_pass() {
    for (Entry& entry : entries_) {
      if (entry.written == now_) entry = {};
    }
  }

 private:
  struct Entry {
    CellClaim claim;
    std::uint64_t used = 0;  // In passes.
    std::uint64_t written = 0;
    std::size_t worth = 0;
  };

  template <class Visit>
  void for_window(CellId cell, const Visit& visit) {
    for (std::uint32_t count = 1; cell != no_cell && count < window_; ++count, cell = cells_[cell].previous) {
      if (has(cell)) visit(entries_[entry_of_[cell]]);
    }
  }

  /// Lists the entries that are worth least, so that the oldest is last.
  void list_reusable(std::span<const CellId> kept) {
    constexpr std::size_t in_use = ~std::size_t{0};
    for (Entry& entry : entries_) entry.worth = entry.claim.holds(cells_) ? 1 : 0;
    for (std::size_t index = 0; index < kept.size(); ++index)
      for_window(kept[index], [&](Entry& entry) { entry.worth = index + 2; });
    for (Entry& entry : entries_) entry.worth = entry.used == now_ ? in_use : entry.worth;
    const std::size_t most = std::max<std::size_t>(std::ranges::min(entries_, {}, &Entry::worth).worth, 1);
    for (auto index = static_cast<std::uint32_t>(entries_.size()); index-- > 0;) {
      if (entries_[index].worth <= most) reusable_.push_back(index);
    }
    std::ranges::stable_sort(reusable_, std::greater{}, [&](std::uint32_t index) {
      const Entry& entry = entries_[index];
      return entry.worth == 0 ? std::pair<std::uint64_t, std::uint32_t>{}
                              : std::pair{entry.used, cells_[entry.claim.cell].position};
    });
    listed_ = now_;
  }

  std::span<const Cell> cells_;
  std::uint32_t window_;
  std::vector<Entry> entries_;
  std::vector<std::uint32_t> entry_of_;  // By cell. Only right if that entry claims the cell.
  std::vector<std::uint32_t> reusable_;  // Unless they have been used since the pass that listed them.
  std::uint64_t listed_ = 0;
  std::uint64_t now_ = 0;
  std::uint64_t held_ = 0;
};

}  // namespace ntx::detail
