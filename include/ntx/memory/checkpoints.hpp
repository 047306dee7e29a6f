// After which rows of a pass the state is saved, and into which slots.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "ntx/memory/pass_forest.hpp"
#include "ntx/memory/state_slots.hpp"

namespace ntx::detail {

/// Checkpoints sit before the tokens that start messages. Of a text's, the first and the last count most: other
/// conversations start with the same system prompt, and templates rewrite the last answer.
class Checkpoints {
 public:
  /// Sliding windows can go back a little by themselves, so only `recurrent` states are saved for that.
  Checkpoints(std::span<const Cell> cells, StateSlots& slots, bool recurrent, std::function<bool(Token)> starts_message)
      : cells_{cells},
        slots_{slots},
        recurrent_{recurrent},
        starts_message_{std::move(starts_message)},
        last_message_end_(slots.size() > 0 ? cells.size() : 0) {}

  /// Call it for each new cell.
  void note(CellId id) {
    const Cell& cell = cells_[id];
    const bool starts = cell.position >= least_length && starts_message_ && starts_message_(cell.token);
    last_message_end_[id] = starts || cell.previous == no_cell ? cell.previous : last_message_end_[cell.previous];
  }

  void expect_fork(SequenceId sequence, std::uint32_t length) {
    if (length >= least_length) forks_[sequence] = length;
  }
  void forget(SequenceId sequence) { forks_.erase(sequence); }

  /// `ends` are the rows that sequences go on from.
  void choose(PassForest& forest, std::span<const std::uint32_t> ends) {
    const auto rows = static_cast<std::uint32_t>(forest.rows().size());
    wishes_.assign(rows, Wish::none);
    readers_.assign(slots_.size(), 0);
    for (std::uint32_t row = 0; row < rows; ++row) {
      if (forest[row].parent == PassForest::none) start_from_slot(forest, row);
      wish_for_forks(forest, row);
    }
    if (recurrent_) wish_for_rollbacks(forest);

    // An end that could overwrite its own last state comes after the checkpoints.
    for (const std::uint32_t end : ends) {
      if (!can_overwrite(forest, end) || slots_.needs(from_of(forest, end)) > 1) save_end(forest, end);
    }
    for (std::uint32_t row = rows; row-- > 0;) {
      if (wishes_[row] >= Wish::rollback && std::ranges::count(ends, row) == 0) save(forest, row, Evicts::unneeded);
    }
    for (const std::uint32_t end : ends) {
      if (forest[end].save == no_slot) save_end(forest, end);
    }
    if (recurrent_) save_guesses(forest);
    for (std::uint32_t row = rows; row-- > 0;) {
      if (wishes_[row] == Wish::spare) save(forest, row, Evicts::nothing);
    }
  }

 private:
  /// A shorter text is computed again sooner than it is worth a slot.
  static constexpr std::uint32_t least_length = 8;
  static constexpr std::uint32_t most_past_slot = 64;

  enum class Wish : std::uint8_t { none, spare, rollback, checkpoint };

  void start_from_slot(PassForest& forest, std::uint32_t root) {
    CellId previous = forest.cell(root).previous;
    // A window can go on a little past its slot.
    for (std::uint32_t back = 0;
         !recurrent_ && back < most_past_slot && previous != no_cell && slots_.find(previous) == no_slot; ++back)
      previous = cells_[previous].previous;
    const std::uint32_t slot = forest[root].from = slots_.find(previous);
    if (slot == no_slot) return;
    slots_.hold(slot);
    readers_[slot] += recurrent_ ? forest[root].leaves : 1;
    if (cells_[previous].holders > 1 && slots_.use(slot) == StateUse::spare) slots_.use(slot) = StateUse::checkpoint;
  }

  void wish_for_forks(PassForest& forest, std::uint32_t row) {
    const PassRow& own = forest.rows()[row];
    const Cell& cell = cells_[own.cell];
    if (const auto fork = forks_.find(own.sequence); fork != forks_.end() && fork->second == cell.position + 1) {
      wishes_[row] = Wish::checkpoint;
      forks_.erase(fork);
    }
    if (cell.previous == no_cell || last_message_end_[own.cell] != cell.previous) return;
    const auto mark = [&](CellId id, Wish wish, StateUse use) {
      if (const std::uint32_t index = forest.find(id); index != PassForest::none) wishes_[index] = wish;
      if (const std::uint32_t slot = slots_.find(id); slot != no_slot) slots_.use(slot) = use;
    };
    mark(cell.previous, Wish::checkpoint, StateUse::checkpoint);
    const CellId older = last_message_end_[cell.previous];
    if (older != no_cell && last_message_end_[older] != no_cell &&
        cells_[older].holders <= cells_[own.cell].holders + 1)
      mark(older, Wish::spare, StateUse::spare);
  }

  /// Several rows that want logits may be guesses, of which only the first is sure to stay. A lone one ends a prompt,
  /// and is computed again if that prompt comes again.
  void wish_for_rollbacks(PassForest& forest) {
    const auto rows = static_cast<std::uint32_t>(forest.rows().size());
    std::vector<std::uint32_t> first_wanted(rows, PassForest::none);  // By root.
    const auto raise = [&](std::uint32_t row, Wish wish) { wishes_[row] = std::max(wishes_[row], wish); };
    for (std::uint32_t row = 0; row < rows; ++row) {
      const PassForest::Node& node = forest[row];
      if (!forest.rows()[row].wants_logits || std::exchange(first_wanted[node.root], row) != PassForest::none) continue;
      if (node.children > 0) {
        raise(row, Wish::rollback);
      } else if (node.parent != PassForest::none) {
        raise(node.parent, Wish::spare);
      }
    }
  }

  /// Whichever guess turns out to be the last that is right, its state spares the next pass a replay, with all the
  /// experts that this would fetch. In a brief run a GPU saves it for next to nothing. The earlier guesses are the
  /// likelier.
  void save_guesses(PassForest& forest) {
    const auto rows = static_cast<std::uint32_t>(forest.rows().size());
    for (std::uint32_t row = 0; row < rows; ++row) {
      if (forest[row].depth > Recurrence::brief_steps) return;
    }
    for (std::uint32_t depth = 2; depth <= Recurrence::brief_steps; ++depth) {
      for (std::uint32_t row = 0; row < rows; ++row) {
        if (forest[row].depth == depth && forest.rows()[forest[row].parent].wants_logits)
          save(forest, row, Evicts::nothing);
      }
    }
  }

  static std::uint32_t from_of(PassForest& forest, std::uint32_t row) { return forest[forest[row].root].from; }

  /// A window's slot only marks a place, so no run reads it.
  bool can_overwrite(PassForest& forest, std::uint32_t end) const {
    const std::uint32_t from = from_of(forest, end);
    return from != no_slot && readers_[from] == 1 && (!recurrent_ || forest[end].children == 0);
  }

  void save_end(PassForest& forest, std::uint32_t end) {
    PassForest::Node& node = forest[end];
    const CellId cell = forest.rows()[end].cell;
    if (slots_.find(cell) != no_slot) return;
    const StateUse use = wishes_[end] == Wish::checkpoint ? StateUse::checkpoint : StateUse::end;
    const std::uint32_t from = from_of(forest, end);
    const bool is_own = from != no_slot && cells_[forest.cell(node.root).previous].holders == 1;
    if (!can_overwrite(forest, end)) {
      node.save = slots_.take(cell, use, Evicts::anything);
    } else if (slots_.needs(from) > 1 || slots_.use(from) == StateUse::checkpoint ||
               (!is_own && slots_.use(from) == StateUse::end)) {
      node.save = slots_.take(cell, use, Evicts::unneeded);
    } else if ((recurrent_ && node.depth > 1) || slots_.use(from) == StateUse::spare) {
      // Decoding stays in its slot. Before a longer step the old state is worth keeping, in case the pass fails.
      node.save = slots_.take(cell, use, Evicts::nothing);
    }
    if (node.save == no_slot && can_overwrite(forest, end)) node.save = slots_.assign(from, cell, use);
    if (is_own && node.save != from && node.save != no_slot && slots_.use(from) == StateUse::end)
      slots_.use(from) = StateUse::spare;
  }

  void save(PassForest& forest, std::uint32_t row, Evicts evicts) {
    const CellId cell = forest.rows()[row].cell;
    if (slots_.find(cell) != no_slot) return;
    forest[row].save =
        slots_.take(cell, wishes_[row] == Wish::checkpoint ? StateUse::checkpoint : StateUse::spare, evicts);
  }

  std::span<const Cell> cells_;
  StateSlots& slots_;
  bool recurrent_;
  std::function<bool(Token)> starts_message_;
  std::vector<CellId> last_message_end_;  // By cell: the last before it that a message's start follows.
  std::map<SequenceId, std::uint32_t> forks_;
  std::vector<Wish> wishes_;            // By row.
  std::vector<std::uint32_t> readers_;  // By slot: the runs that start from it.
};

}  // namespace ntx::detail
