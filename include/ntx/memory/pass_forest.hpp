// The rows of a pass as trees, each of which grows from a saved state, and the runs that compute them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "ntx/device/recurrence.hpp"
#include "ntx/memory/cell.hpp"

namespace ntx::detail {

struct StateSchedule {
  /// Its arguments are the device's copies of the lists.
  Recurrence on_device(const StateRun* sent_runs, const StatePiece* sent_pieces, const StateStep* sent_steps) const {
    const auto count = [](const auto& list) { return static_cast<std::uint32_t>(list.size()); };
    Recurrence sent{sent_runs, sent_pieces, sent_steps, count(runs), count(pieces), count(steps), true};
    for (const StateRun& run : runs) {
      const StatePiece& last = pieces[run.first_piece + run.pieces - 1];
      const std::uint32_t length = last.first_step + last.steps - run.first_step;
      sent.is_brief &= length <= Recurrence::brief_steps;
      sent.overwrites |= length > 1 && last.save != no_slot && last.save == run.from.base;
    }
    return sent;
  }

  std::vector<StateRun> runs;
  std::vector<StatePiece> pieces;
  std::vector<StateStep> steps;
};

class PassForest {
 public:
  static constexpr std::uint32_t none = ~0U;

  struct Node {
    std::uint32_t parent = none;
    std::uint32_t root = 0;
    std::uint32_t depth = 1;
    std::uint32_t children = 0;
    std::uint32_t leaves = 1;  ///< Of a root's tree.
    SavedState from{};         ///< Of a root, and of a row whose parent saves its state.
    std::uint32_t save = no_slot;
    bool is_replayed = false;
  };

  /// `cells` is empty if it is never used.
  explicit PassForest(std::span<const Cell> cells) : cells_{cells}, index_of_(cells.size()) {}

  std::span<const PassRow> rows() const { return rows_; }
  Node& operator[](std::uint32_t index) { return nodes_[index]; }
  const Cell& cell(std::uint32_t index) const { return cells_[rows_[index].cell]; }

  /// The row that has the cell, or none.
  std::uint32_t find(CellId cell) const {
    return cell != no_cell && index_of_[cell] < rows_.size() && rows_[index_of_[cell]].cell == cell ? index_of_[cell]
                                                                                                    : none;
  }

  void clear() {
    rows_.clear();
    nodes_.clear();
    steps_ = 0;
  }

  /// What the runs' steps would be with a chain of `count` more rows after the cell.
  std::uint64_t steps_with(CellId previous, std::uint64_t count) const {
    const std::uint32_t parent = find(previous);
    return steps_ + count + (parent != none && nodes_[parent].children > 0 ? nodes_[parent].depth : 0);
  }

  void add(const PassRow& row, bool is_replayed = false) {
    const auto index = static_cast<std::uint32_t>(rows_.size());
    Node node{.parent = find(cells_[row.cell].previous), .root = index};
    node.is_replayed = is_replayed;
    steps_ = steps_with(cells_[row.cell].previous, 1);
    if (node.parent != none) {
      Node& parent = nodes_[node.parent];
      node.root = parent.root;
      node.depth = parent.depth + 1;
      if (parent.children++ > 0) ++nodes_[node.root].leaves;
    }
    index_of_[row.cell] = index;
    rows_.push_back(row);
    nodes_.push_back(node);
  }

  void write(StateSchedule& to) const { write(to, 0, static_cast<std::uint32_t>(nodes_.size())); }

  /// Whether the rows from `first` on could be a pass of their own, after the others.
  bool can_cut_at(std::uint32_t first) const {
    return std::ranges::all_of(std::span{nodes_}.subspan(first),
                               [&](const Node& node) { return node.parent >= first || node.from.slot != no_slot; });
  }

  /// The runs of such a pass, whose rows count from `first`.
  void write(StateSchedule& to, std::uint32_t first, std::uint32_t end) const {
    to.runs.clear();
    to.pieces.clear();
    to.steps.clear();
    std::vector<bool> is_parent(end);
    for (std::uint32_t index = first; index < end; ++index) {
      if (nodes_[index].parent != none) is_parent[nodes_[index].parent] = true;
    }
    std::vector<bool> done(end);
    for (std::uint32_t leaf = first; leaf < end; ++leaf) {
      if (!is_parent[leaf]) write_run(leaf, first, done, to);
    }
  }

 private:
  void write_run(std::uint32_t leaf, std::uint32_t first_row, std::vector<bool>& done, StateSchedule& to) const {
    const auto first = static_cast<std::uint32_t>(to.steps.size());
    StateRun run{.from = {},
                 .first_step = first,
                 .first_new_step = first,
                 .first_piece = static_cast<std::uint32_t>(to.pieces.size())};
    for (std::uint32_t index = leaf; index != none && index >= first_row; index = nodes_[index].parent) {
      to.steps.push_back({index - first_row, static_cast<std::uint32_t>(to.runs.size())});
      run.first_new_step += done[index] ? 1 : 0;
      done[index] = true;
    }
    const std::uint32_t root = first_row + to.steps.back().row;
    run.from = nodes_[root].from;
    run.position = cell(root).position;
    std::reverse(to.steps.begin() + first, to.steps.end());
    for (StatePiece piece{first}; piece.first_step < to.steps.size();) {
      const std::uint32_t step = piece.first_step + piece.steps++;
      piece.save = step >= run.first_new_step ? nodes_[first_row + to.steps[step].row].save : no_slot;
      if (piece.save == no_slot && piece.steps < StatePiece::most_steps && step + 1 < to.steps.size()) continue;
      to.pieces.push_back(piece);
      ++run.pieces;
      piece = {step + 1};
    }
    to.runs.push_back(run);
  }

  std::span<const Cell> cells_;
  std::vector<std::uint32_t> index_of_;  // By cell. Only right if that row has the cell.
  std::vector<PassRow> rows_;
  std::vector<Node> nodes_;
  std::uint64_t steps_ = 0;
};

}  // namespace ntx::detail
