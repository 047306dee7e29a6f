// The recurrent states after guesses. Most are thrown away, and writing whole matrices for them would take a GPU longer
// than computing them. So each gets a log of what its one step did, and a run that starts there redoes those steps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "ntx/memory/state_slots.hpp"

namespace ntx::detail {

/// Like a slot, a log belongs to a cell. It serves while the cell before has a slot, or a log that serves.
class StateLogs {
 public:
  StateLogs(std::span<const Cell> cells, const StateSlots& slots, std::uint32_t count)
      : cells_{cells}, slots_{slots}, logs_(count), log_of_(count > 0 ? cells.size() : 0) {}

  bool empty() const { return logs_.empty(); }

  /// The state after the cell, in a slot or in logs. Its `slot` is no_slot if there is none.
  SavedState locate(CellId cell) const {
    SavedState state;
    for (std::uint32_t steps = 0; (state.base = slots_.find(cell)) == no_slot; ++steps) {
      if (steps == SavedState::most_steps || !has(cell)) return {};
      if (steps == 0) state.slot = slots_.size() + log_of_[cell];
      state.add_earlier_log(log_of_[cell]);
      cell = cells_[cell].previous;
    }
    if (!state.has_log(0)) state.slot = state.base;
    return state;
  }

  void start_pass() { ++now_; }
  /// Keeps take() from the logs that the pass reads.
  void hold(const SavedState& state) {
    for (std::uint32_t step = 0; state.has_log(step); ++step) logs_[state.log(step)].held = now_;
  }

  /// Finds a log for the pass to write a cell's step to, and returns its number as a slot, or no_slot. The cell is new,
  /// so it goes again if the pass fails.
  std::uint32_t take(CellId cell) {
    const auto found = std::ranges::min_element(
        logs_, {}, [&](const Log& log) { return std::tuple{log.held == now_, log.claim.holds(cells_), log.written}; });
    if (found->held == now_) return no_slot;
    *found = {{cells_, cell}, now_, now_};
    log_of_[cell] = static_cast<std::uint8_t>(found - logs_.begin());
    return slots_.size() + log_of_[cell];
  }

 private:
  struct Log {
    CellClaim claim;
    std::uint64_t held = 0;
    std::uint64_t written = 0;
  };

  bool has(CellId cell) const { return cell != no_cell && !empty() && logs_[log_of_[cell]].claim.holds(cells_, cell); }

  std::span<const Cell> cells_;
  const StateSlots& slots_;
  std::vector<Log> logs_;
  std::vector<std::uint8_t> log_of_;  // By cell. Only right if that log claims the cell.
  std::uint64_t now_ = 0;
};

}  // namespace ntx::detail
