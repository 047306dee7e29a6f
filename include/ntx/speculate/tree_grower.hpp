// Grows trees of guesses, with one pass of a model for each level of them all.
#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <vector>

#include "ntx/memory/sequence_memory.hpp"
#include "ntx/speculate/text_drafter.hpp"

namespace ntx::detail {

/// How many texts share passes of so many rows. Narrower trees would lose more than the sharing gains.
inline std::size_t together(std::size_t rows) { return std::max<std::size_t>(rows / 4, 1); }

/// The rows stay in the KV cache, as branches of the sequences.
class TreeGrower {
 public:
  /// Runs a pass, and returns the `count` best tokens after each row that wants logits.
  using Score = std::function<std::vector<ScoredToken>(std::span<const Row> rows, std::uint32_t count, Branches)>;

  /// Guesses are below `tokens`, and the trees take at most `most_rows`.
  TreeGrower(SequenceMemory& cache, std::size_t tokens, std::size_t most_rows = std::numeric_limits<std::size_t>::max())
      : cache_{&cache}, tokens_{static_cast<std::uint32_t>(tokens)}, most_rows_{most_rows} {}

  std::uint32_t tokens() const { return tokens_; }

  /// Each sequence holds a part of its history, and one pass can take the rest of them all.
  void grow(std::span<Draft> drafts, const Score& score) {
    forget();
    std::uint32_t count = 0;
    for (const Draft& draft : drafts)
      count = std::max(count, std::min({tokens_, most_guesses, 4 * draft.tree.capacity()}));
    for (Draft& draft : drafts) draft.tree.share_time(drafts.size());  // They have all waited for the texts' reading.
    std::vector<RowsOfNodes> rows_of(drafts.size());
    for (std::vector<Continued> continued;; continued.clear()) {
      const std::size_t first = rows_.size();
      std::size_t growing = 0;
      for (std::size_t index = 0; index < drafts.size(); ++index) {
        const std::size_t before = continued.size();
        add_level(drafts[index], rows_of[index], first, continued);
        growing += continued.size() > before ? 1 : 0;
      }
      if (continued.empty()) return;
      for (Draft& draft : drafts) draft.tree.share_time(growing);
      const std::vector<ScoredToken> best =
          score(std::span{rows_}.subspan(first), count, first == 0 ? Branches::dropped : Branches::kept);
      for (std::size_t index = 0; index < continued.size(); ++index)
        continued[index].tree->add_logits(continued[index].node, std::span{best}.subspan(index * count, count));
    }
  }

  /// As grow(), in the model's own sequences, which are left as they were.
  void grow_in_passing(std::span<Draft> drafts, const Score& score) {
    std::map<SequenceId, std::uint32_t> lengths;
    for (const Draft& draft : drafts) lengths[draft.tree.sequence()] = cache_->length(draft.tree.sequence());
    const auto restore = [&] {
      for (const auto& [sequence, length] : lengths) cache_->truncate(sequence, length);
    };
    try {
      grow(drafts, score);
    } catch (...) {
      restore();
      throw;
    }
    restore();
  }

  /// If the sequence has one of the last trees, keeps the path that `history` took through it, and drops the rest.
  /// Before any other change to the cache, forget() must follow.
  void keep(SequenceId sequence, std::span<const Token> history) {
    const auto root = root_rows_.find(sequence);
    if (root == root_rows_.end()) return;
    std::int32_t at = root->second;
    for (std::size_t row = at + 1; row < rows_.size(); ++row) {
      const Row& next = rows_[row];
      if (next.parent == at && next.position < history.size() && next.token == history[next.position])
        at = static_cast<std::int32_t>(row);
    }
    cache_->keep(at);
  }

  void forget() {
    rows_.clear();
    root_rows_.clear();
  }

 private:
  static constexpr std::uint32_t most_guesses = 64;  // After one node.

  using RowsOfNodes = std::map<DraftTree::Node, std::int32_t>;
  struct Continued {
    DraftTree* tree;
    DraftTree::Node node;
  };

  /// Adds rows for the tree's next level, to a pass that starts at row `first`.
  void add_level(Draft& draft, RowsOfNodes& row_of, std::size_t first, std::vector<Continued>& continued) {
    auto& [history, tree] = draft;
    const SequenceId sequence = tree.sequence();
    const auto known = static_cast<std::uint32_t>(history.size());
    for (const DraftTree::Node node : tree.next_level()) {
      if (node == DraftTree::root) {
        for (std::uint32_t at = cache_->length(sequence); at < known; ++at)
          rows_.push_back({history[at], at, sequence, Row::no_parent, at + 1 == known});
        root_rows_[sequence] = static_cast<std::int32_t>(rows_.size() - 1);
      } else {
        // Another guesser's node may hang below one that was not continued.
        const auto parent = row_of.find(tree.parent(node));
        if (parent == row_of.end() || rows_.size() - first == cache_->unused_cells() || rows_.size() == most_rows_)
          continue;
        rows_.push_back({tree.token(node), known - 1 + tree.depth(node), sequence, parent->second});
      }
      row_of[node] = static_cast<std::int32_t>(rows_.size() - 1);
      continued.push_back({&tree, node});
    }
  }

  SequenceMemory* cache_;
  std::uint32_t tokens_;
  std::size_t most_rows_;
  std::vector<Row> rows_;
  std::map<SequenceId, std::int32_t> root_rows_;
};

}  // namespace ntx::detail
