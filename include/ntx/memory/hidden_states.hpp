// Which entry of the device's store holds which token's final hidden state.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "ntx/core/error.hpp"
#include "ntx/device/rowwise/hidden.hpp"
#include "ntx/memory/pass_forest.hpp"
#include "ntx/plan/layout.hpp"

namespace ntx::detail {

/// The store has the rows of the last batch that wanted logits, for drafts to start from. With an MTP block, those of
/// the draft follow, and all come after an entry for each slot and log: the state before a pass's first row is one more
/// piece of recurrent state.
class HiddenStates {
 public:
  static constexpr std::uint32_t draft_entries = 128;

  static std::uint32_t entries(const Capacity& capacity) {
    return capacity.hidden_rows + (capacity.mtp ? capacity.slots_and_logs() + draft_entries : 0);
  }

  HiddenStates(std::span<const Cell> cells, const Capacity& capacity)
      : cells_{cells}, first_entry_{capacity.mtp ? capacity.slots_and_logs() : 0}, most_rows_{capacity.hidden_rows} {}

  std::uint32_t find(CellId cell) const {
    for (auto index = static_cast<std::uint32_t>(claims_.size()); index-- > 0;) {
      if (claims_[index].holds(cells_, cell)) return first_entry_ + index;
    }
    return HiddenLink::none;
  }

  /// For a new batch, or one that failed.
  void forget() {
    claims_.clear();
    rows_ = 0;
  }
  void forget_drafts() { claims_.resize(rows_); }

  void link_pass(std::span<const PassRow> rows, const StateSchedule& schedule, std::span<HiddenLink> links) {
    for (std::size_t row = 0; row < rows.size(); ++row) {
      links[row] = {};
      if (rows[row].wants_logits && claims_.size() < most_rows_) links[row].entries[0] = claim(rows[row].cell);
    }
    rows_ = claims_.size();
    if (first_entry_ == 0) return;
    static_assert(no_slot == HiddenLink::none);
    const std::vector<StateStep>& steps = schedule.steps;
    for (std::uint32_t step = 0; step < steps.size(); ++step) {
      const StateRun& run = schedule.runs[steps[step].run];
      links[steps[step].row].previous =
          step == run.first_step ? run.from.slot : HiddenLink::in_pass + steps[step - 1].row;
    }
    for (const StatePiece& piece : schedule.pieces) {
      if (piece.save != no_slot) links[steps[piece.first_step + piece.steps - 1].row].entries[1] = piece.save;
    }
  }

  /// Each row must follow a token that has an entry.
  void link_drafts(std::span<const PassRow> rows, std::span<HiddenLink> links) {
    for (std::size_t row = 0; row < rows.size(); ++row) {
      links[row] = {find(cells_[rows[row].cell].previous)};
      if (links[row].previous == HiddenLink::none) throw UsageError{"a draft's row follows no known hidden state"};
    }
    if (claims_.size() + rows.size() > rows_ + draft_entries)
      throw UsageError{concat("an MTP block continues at most ", draft_entries, " nodes of a tree")};
    for (std::size_t row = 0; row < rows.size(); ++row) links[row].entries[0] = claim(rows[row].cell);
  }

 private:
  std::uint32_t claim(CellId cell) {
    claims_.emplace_back(cells_, cell);
    return first_entry_ + static_cast<std::uint32_t>(claims_.size() - 1);
  }

  std::span<const Cell> cells_;
  std::uint32_t first_entry_;
  std::uint32_t most_rows_;
  std::vector<CellClaim> claims_;  // From first_entry_ on.
  std::size_t rows_ = 0;           // Those of them that are not the draft's.
};

}  // namespace ntx::detail
