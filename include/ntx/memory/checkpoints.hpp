// After which rows of a pass the state is saved, and into which slots or logs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "ntx/memory/pass_forest.hpp"
#include "ntx/memory/state_logs.hpp"

namespace ntx::detail {

/// Checkpoints sit before the tokens that start messages. Of a text's, the first and the last count most: other
/// conversations start with the same system prompt, and templates rewrite the last answer.
class Checkpoints {
 public:
  /// Sliding windows can go back a little by themselves, so only `recurrent` states are saved for that.
  Checkpoints(std::span<const Cell> cells, StateSlots& slots, StateLogs& logs, bool recurrent,
              std::function<bool(Token)> starts_message)
      : cells_{cells},
        slots_{slots},
        logs_{logs},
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
  void choose(PassForest& forest, std::vector<std::uint32_t> ends) {
    const auto rows = static_cast<std::uint32_t>(forest.rows().size());
    wishes_.assign(rows, Wish::none);
    readers_.assign(slots_.size(), 0);
    for (std::uint32_t row = 0; row < rows; ++row) {
      if (forest[row].parent == PassForest::none) start_from_slot(forest, row);
      wish_for_forks(forest, row);
    }
    if (recurrent_) wish_for_rollbacks(forest);
    std::vector<std::uint32_t> guesses = recurrent_ ? brief_guesses(forest) : std::vector<std::uint32_t>{};
    if (!logs_.empty()) log_guesses(forest, guesses, ends);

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
    for (const std::uint32_t row : guesses) save(forest, row, Evicts::nothing);
    for (std::uint32_t row = rows; row-- > 0;) {
      if (wishes_[row] == Wish::spare) save(forest, row, Evicts::nothing);
    }
    for (std::uint32_t row = 0; row < rows; ++row) {
      if (const std::uint32_t parent = forest[row].parent; parent != PassForest::none && forest[parent].save != no_slot)
        forest[row].from = logs_.locate(forest.cell(row).previous);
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
    forest[root].from = logs_.locate(previous);
    const std::uint32_t slot = forest[root].from.base;
    if (slot == no_slot) return;
    logs_.hold(forest[root].from);
    slots_.hold(slot);
    readers_[slot] += recurrent_ ? forest[root].leaves : 1;
    if (cells_[previous].holders > 1 && slots_.use(slot) <= StateUse::spare) slots_.use(slot) = StateUse::checkpoint;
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
      if (const std::uint32_t slot = logs_.locate(id).base; slot != no_slot) slots_.use(slot) = use;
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
      } else if (node.parent != PassForest::none && !is_replayed_guess(forest, node.parent)) {
        raise(node.parent, Wish::spare);
      }
    }
  }

  /// Whichever guess turns out to be the last that is right, its state spares the next pass a replay, with all the
  /// experts that this would fetch. Only in brief runs is that worth saving. The earlier guesses are the likelier, and
  /// come first.
  std::vector<std::uint32_t> brief_guesses(PassForest& forest) const {
    std::vector<std::uint32_t> guesses;
    for (std::uint32_t row = 0; row < forest.rows().size(); ++row) {
      if (forest[row].depth > Recurrence::brief_steps) return {};
      if (is_guess(forest, row)) guesses.push_back(row);
    }
    std::ranges::stable_sort(guesses, {}, [&](std::uint32_t row) { return forest[row].depth; });
    return guesses;
  }

  /// The row that guesses follow is saved as its sequence's end, in place of a guess. If there are too few logs, that
  /// guess has the first claim to a spare slot.
  void log_guesses(PassForest& forest, std::vector<std::uint32_t>& guesses, std::vector<std::uint32_t>& ends) {
    std::vector<bool> follows_end(forest.rows().size());
    for (const std::uint32_t row : guesses) {
      const std::uint32_t parent = forest[row].parent;
      if (wishes_[parent] >= Wish::rollback && !is_saved(forest, parent)) {
        forest[parent].save = slots_.take(forest.rows()[parent].cell, use_of_end(parent), Evicts::unneeded);
        retire_earlier_ends(forest, parent);
      }
      follows_end[row] = follows_end[parent] || forest[parent].save != no_slot;
      if (forest[parent].save != no_slot && wishes_[row] != Wish::checkpoint)
        forest[row].save = logs_.take(forest.rows()[row].cell);
    }
    const auto replaced = std::ranges::stable_partition(ends, [&](std::uint32_t end) { return !follows_end[end]; });
    guesses.insert(guesses.begin(), replaced.begin(), replaced.end());
    ends.erase(replaced.begin(), replaced.end());
  }

  bool is_guess(PassForest& forest, std::uint32_t row) const {
    return recurrent_ && forest[row].depth > 1 && forest.rows()[forest[row].parent].wants_logits;
  }
  bool is_replayed_guess(PassForest& forest, std::uint32_t row) const {
    const std::uint32_t from = from_of(forest, row);
    return forest[row].is_replayed && from != no_slot && slots_.use(from) == StateUse::passing;
  }
  bool is_saved(PassForest& forest, std::uint32_t row) const {
    return forest[row].save != no_slot || slots_.find(forest.rows()[row].cell) != no_slot;
  }
  StateUse use_of_end(std::uint32_t row) const {
    return wishes_[row] == Wish::checkpoint ? StateUse::checkpoint : StateUse::end;
  }
  static std::uint32_t from_of(PassForest& forest, std::uint32_t row) { return forest[forest[row].root].from.base; }

  /// Once a sequence has saved a later end, those that it does not share are spare. Guesses may lie between.
  void retire_earlier_ends(PassForest& forest, std::uint32_t end) {
    if (forest[end].save == no_slot) return;
    const std::uint32_t furthest = recurrent_ ? SavedState::most_steps : most_past_slot;
    const bool guesses = wishes_[end] == Wish::rollback || is_guess(forest, end);
    CellId cell = forest.cell(forest[end].root).previous;
    for (std::uint32_t back = 0; back <= furthest && cell != no_cell && cells_[cell].holders == 1; ++back) {
      if (const std::uint32_t slot = slots_.find(cell); slot != no_slot && slots_.use(slot) == StateUse::end)
        slots_.use(slot) = guesses ? StateUse::passing : StateUse::spare;
      cell = cells_[cell].previous;
    }
  }

  /// A window's slot only marks a place, so no run reads it.
  bool can_overwrite(PassForest& forest, std::uint32_t end) const {
    const std::uint32_t from = from_of(forest, end);
    return from != no_slot && readers_[from] == 1 && (!recurrent_ || forest[end].children == 0);
  }

  void save_end(PassForest& forest, std::uint32_t end) {
    PassForest::Node& node = forest[end];
    const CellId cell = forest.rows()[end].cell;
    if (is_saved(forest, end)) return;
    const StateUse use = use_of_end(end);
    const std::uint32_t from = from_of(forest, end);
    if (!can_overwrite(forest, end)) {
      node.save = slots_.take(cell, use, Evicts::anything);
    } else if (slots_.needs(from) > 1 || slots_.use(from) == StateUse::checkpoint ||
               (cells_[slots_.cell(from)].holders > 1 && slots_.use(from) == StateUse::end)) {
      node.save = slots_.take(cell, use, Evicts::unneeded);
    } else if ((recurrent_ && node.depth > 1) || slots_.use(from) <= StateUse::spare) {
      // Decoding stays in its slot. Before a longer step the old state is worth keeping, in case the pass fails.
      node.save = slots_.take(cell, use, Evicts::nothing);
    }
    if (node.save == no_slot && can_overwrite(forest, end)) node.save = slots_.assign(from, cell, use);
    retire_earlier_ends(forest, end);
  }

  void save(PassForest& forest, std::uint32_t row, Evicts evicts) {
    const CellId cell = forest.rows()[row].cell;
    if (is_saved(forest, row)) return;
    const StateUse use = wishes_[row] == Wish::checkpoint ? StateUse::checkpoint
                         : wishes_[row] == Wish::spare    ? StateUse::spare
                                                          : StateUse::passing;
    forest[row].save = slots_.take(cell, use, evicts);
  }

  std::span<const Cell> cells_;
  StateSlots& slots_;
  StateLogs& logs_;
  bool recurrent_;
  std::function<bool(Token)> starts_message_;
  std::vector<CellId> last_message_end_;  // By cell: the last before it that a message's start follows.
  std::map<SequenceId, std::uint32_t> forks_;
  std::vector<Wish> wishes_;            // By row.
  std::vector<std::uint32_t> readers_;  // By slot: the runs that start from it.
};

}  // namespace ntx::detail
