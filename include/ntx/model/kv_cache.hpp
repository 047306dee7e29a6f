// Which cell of the KV cache holds which position of which sequence.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "ntx/core/error.hpp"
#include "ntx/core/token.hpp"
#include "ntx/device/operations.hpp"

namespace ntx {

using SequenceId = std::uint32_t;

/// One token of a batch.
struct Row {
  static constexpr std::int32_t no_parent = -1;

  Token token = 0;
  std::uint32_t position = 0;  ///< One more than that of the token it follows.
  SequenceId sequence = 0;
  /// The earlier row of this batch that it follows; by default it follows the end of its sequence. A row that follows
  /// the end extends the sequence. Any other starts or continues a branch, which lasts until the next batch.
  std::int32_t parent = no_parent;
  bool wants_logits = true;
};

namespace detail {

/// A sequence is a list of cells, so that keeping a branch or dropping a tail moves no keys or values.
class KvCache {
 public:
  /// A batch's branches may be this deep on average.
  static constexpr std::uint32_t branch_depth = 64;
  static std::uint64_t most_listed(std::uint64_t cells, std::uint64_t batch) { return cells + batch * branch_depth; }

  KvCache(std::uint32_t cells, std::uint32_t batch) : capacity_{cells}, most_listed_{most_listed(cells, batch)} {
    for (std::uint32_t cell = cells; cell-- > 0;) free_.push_back(cell);
    list_.reserve(most_listed_);
  }

  std::uint32_t length(SequenceId sequence) const {
    const auto found = sequences_.find(sequence);
    return found == sequences_.end() ? 0 : static_cast<std::uint32_t>(found->second.size());
  }

  /// Those of branches count, since the next batch drops them.
  std::uint32_t free_cells() const {
    return static_cast<std::uint32_t>(free_.size() + std::ranges::count(nodes_, Kind::branch, &Node::kind));
  }

  /// Gives each row a cell. If it throws, the sequences are as they were.
  void admit(std::span<const Row> rows) {
    drop_branches([](const Node&) { return true; });
    nodes_.clear();
    if (rows.size() > free_.size()) {
      throw UsageError{concat("the context is full: ", capacity_ - free_.size(), " of ", capacity_,
                              " tokens are held, and ", rows.size(), " more were given")};
    }
    try {
      for (const Row& row : rows) add_node(row);
      list_cells();
    } catch (...) {
      retract();
      throw;
    }
  }

  /// Undoes admit().
  void retract() {
    // Every branch forks from a trunk row of its batch, so it goes with that.
    for (const Node& node : nodes_) {
      if (node.kind == Kind::trunk) truncate(node.sequence, node.position);
    }
    nodes_.clear();
  }

  /// What each admitted row sees, as ranges of cell_list().
  std::span<const RowView> views() const { return views_; }
  std::span<const std::uint32_t> cell_list() const { return list_; }

  /// Shortens a sequence to at most `length` tokens, and drops its branches.
  void truncate(SequenceId sequence, std::uint32_t length) {
    drop_branches([&](const Node& node) { return node.sequence == sequence; });
    const auto found = sequences_.find(sequence);
    if (found == sequences_.end()) return;
    for (auto& cells = found->second; cells.size() > length; cells.pop_back()) free_.push_back(cells.back());
    if (length == 0) sequences_.erase(found);
    for (Node& node : nodes_) {
      if (node.sequence == sequence && node.position >= length) node.kind = Kind::dropped;
    }
  }

  /// Makes the path to a row of the last batch its whole sequence.
  void keep(std::size_t row) {
    if (row >= nodes_.size() || nodes_[row].kind == Kind::dropped) {
      throw UsageError{concat("row ", row, " of the last batch is not in the KV cache")};
    }
    std::vector<std::uint32_t> branch;
    for (; nodes_[row].kind == Kind::branch; row = nodes_[row].parent) {
      branch.push_back(nodes_[row].cell);
      nodes_[row].kind = Kind::dropped;
    }
    const Node& fork = nodes_[row];
    truncate(fork.sequence, fork.position + 1);
    sequences_[fork.sequence].insert(sequences_[fork.sequence].end(), branch.rbegin(), branch.rend());
  }

 private:
  enum class Kind { trunk, branch, dropped };

  struct Node {
    SequenceId sequence;
    std::uint32_t position;
    std::size_t parent;  // Of a branch's node.
    std::uint32_t cell;
    Kind kind;
  };

  template <class Predicate>
  void drop_branches(const Predicate& chosen) {
    for (Node& node : nodes_) {
      if (node.kind != Kind::branch || !chosen(node)) continue;
      free_.push_back(node.cell);
      node.kind = Kind::dropped;
    }
  }

  void add_node(const Row& row) {
    const auto refuse = [&](const auto&... cause) { return UsageError{concat("row ", nodes_.size(), ": ", cause...)}; };
    const std::uint32_t end = length(row.sequence);
    const auto parent = static_cast<std::size_t>(row.parent);
    std::uint32_t position = end;
    bool extends = true;
    if (row.parent != Row::no_parent) {
      if (parent >= nodes_.size() || nodes_[parent].sequence != row.sequence) {
        throw refuse("its parent, ", row.parent, ", is no earlier row of its sequence");
      }
      position = nodes_[parent].position + 1;
      extends = nodes_[parent].kind == Kind::trunk && position == end;
    }
    if (row.position != position) throw refuse("its position is ", row.position, ", but ", position, " comes next");
    if (extends) sequences_[row.sequence].push_back(free_.back());
    nodes_.push_back({row.sequence, position, parent, free_.back(), extends ? Kind::trunk : Kind::branch});
    free_.pop_back();
  }

  void list_cells() {
    list_.clear();
    views_.clear();
    std::map<SequenceId, std::uint32_t> starts;
    for (const Node& node : nodes_) {
      const auto listed = static_cast<std::uint32_t>(list_.size());
      if (node.kind == Kind::trunk) {
        const auto [start, is_new] = starts.try_emplace(node.sequence, listed);
        if (is_new) list_.insert(list_.end(), sequences_[node.sequence].begin(), sequences_[node.sequence].end());
        views_.push_back({node.cell, start->second, node.position + 1, 0, 0});
      } else {
        RowView view = views_[node.parent];
        if (view.branch_first + view.branch_count != listed) {
          for (std::uint32_t i = 0; i < view.branch_count; ++i) list_.push_back(list_[view.branch_first + i]);
          view.branch_first = listed;
        }
        list_.push_back(node.cell);
        views_.push_back({node.cell, view.trunk_first, view.trunk_count, view.branch_first, view.branch_count + 1});
      }
      if (list_.size() > most_listed_) {
        throw UsageError{concat("the batch's branches are more than ", branch_depth, " deep on average")};
      }
    }
  }

  std::uint32_t capacity_;
  std::uint64_t most_listed_;
  std::vector<std::uint32_t> free_;
  std::map<SequenceId, std::vector<std::uint32_t>> sequences_;
  std::vector<Node> nodes_;  // The rows of the last batch.
  std::vector<RowView> views_;
  std::vector<std::uint32_t> list_;
};

}  // namespace detail
}  // namespace ntx
