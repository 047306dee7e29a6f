// Drafting with a small model, or with some of the model's own layers.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ntx/model/model.hpp"
#include "ntx/speculate/text_drafter.hpp"
#include "ntx/speculate/tree_grower.hpp"

namespace ntx::detail {

/// Has a KV cache of its own, with the large model's numbers for sequences, and computes only what is new in each.
class DraftModelDrafter final : public TextDrafter {
 public:
  /// The models share their first `tokens`.
  DraftModelDrafter(Model& draft, std::size_t tokens) : model_{draft}, cache_{draft.cache()}, grower_{cache_, tokens} {}

  void prepare(SequenceId sequence, std::span<const Token> history, std::size_t shared) override {
    std::vector<Token> seen;
    see(history, seen);
    grower_.keep(sequence, seen);
    grower_.forget();
    catch_up(sequence, seen);
    const std::span<const Token> start = std::span{seen}.first(std::min(shared, seen.size()));
    for (const SequenceId other : texts_) {
      const std::uint32_t same = cache_.restorable(other, cache_.matching(other, start));
      if (same > cache_.length(sequence)) cache_.share(other, sequence, same);
    }
    read(sequence, seen, 0);
  }

  void propose(std::span<Draft> drafts) override {
    seen_.resize(std::max(seen_.size(), drafts.size()));
    for (std::size_t index = 0; index < drafts.size(); ++index) {
      see(drafts[index].history, seen_[index]);
      drafts[index].history = seen_[index];
      grower_.keep(drafts[index].tree.sequence(), seen_[index]);
    }
    grower_.forget();
    for (const auto& [history, tree] : drafts) catch_up(tree.sequence(), history.first(history.size() - 1));
    const auto is_kept = [&](const Draft& one) { return std::ranges::count(texts_, one.tree.sequence()) > 0; };
    for (const Draft& draft : drafts) {
      if (is_kept(draft)) read(draft.tree.sequence(), draft.history, most_unread);
    }
    // The large model's texts may share cells where these do not, so that they push each other out. And its passes can
    // attend to more.
    std::uint64_t attended = std::uint64_t{most_rows()} * Speculation::most_depth;
    for (const Draft& draft : drafts) attended += draft.history.size();
    if (std::ranges::all_of(drafts, is_kept) && attended <= cache_.most_attended()) return grow(drafts);
    for (Draft& draft : drafts) {
      grower_.forget();
      catch_up(draft.tree.sequence(), draft.history.first(draft.history.size() - 1));
      read(draft.tree.sequence(), draft.history, most_unread);
      grow({&draft, 1});
    }
  }

  std::size_t most_together() const override { return states() > 0 ? 1 : together(most_rows()); }
  std::size_t most_rows() const override { return model_.logit_rows(); }
  std::size_t most_texts() const override { return states() > 0 ? states() : most_kept; }

 private:
  static constexpr std::size_t most_kept = 256;
  static constexpr std::size_t most_unread = 16;  // Of a text, for its tree's first pass to take along.

  /// For how many texts it has recurrent states or sliding windows. 0 if it needs none.
  std::size_t states() const { return model_.placement().sequences; }

  /// The large model's table may have padding that this one lacks.
  void see(std::span<const Token> history, std::vector<Token>& seen) const {
    const auto last = static_cast<Token>(model_.placement().model.vocabulary - 1);
    seen.resize(history.size());
    std::ranges::transform(history, seen.begin(), [last](Token token) { return std::min(token, last); });
  }

  /// Leaves in the sequence only what it has of those tokens.
  void catch_up(SequenceId sequence, std::span<const Token> tokens) {
    cache_.truncate(sequence, cache_.matching(sequence, tokens));
    std::erase(texts_, sequence);
    texts_.push_back(sequence);
    cache_.set_running(std::span{texts_}.last(std::min(texts_.size(), states())));
  }

  /// Computes all of `seen` but the last `left` tokens, and makes room for those and the trees.
  void read(SequenceId sequence, std::span<const Token> seen, std::size_t left) {
    const std::size_t held = cache_.length(sequence);
    const std::size_t needed = seen.size() - held + draft_cells(most_rows());
    while (texts_.size() > 1 && (cache_.free_cells() < needed || texts_.size() > most_kept)) {
      const auto oldest = texts_.begin() + (texts_.front() == sequence ? 1 : 0);
      cache_.truncate(*oldest, 0);
      texts_.erase(oldest);
    }
    if (seen.size() <= held + left) return;
    feed(model_, seen.subspan(held, seen.size() - held - left), sequence,
         [&](std::span<const Row> rows) { model_.forward(rows, model_.logits(), {}); });
  }

  /// The model has read all of them.
  void grow(std::span<Draft> drafts) {
    // A recurrent state cannot go back from the guesses, so the one before them stays, and they go.
    const SequenceId lone = drafts.front().tree.sequence();
    const auto known = static_cast<std::uint32_t>(drafts.front().history.size());
    if (states() > 0) cache_.expect_fork(lone, known);
    try {
      grower_.grow(drafts, [&](std::span<const Row> rows, std::uint32_t count, Branches branches) {
        return model_.forward_best(rows, count, grower_.tokens(), {.branches = branches});
      });
    } catch (...) {
      grower_.forget();
      for (const Draft& draft : drafts) cache_.truncate(draft.tree.sequence(), 0);
      throw;
    }
    if (states() == 0) return;
    grower_.forget();
    cache_.truncate(lone, known);
  }

  Model& model_;
  SequenceMemory& cache_;
  TreeGrower grower_;
  std::vector<SequenceId> texts_;         // The one that was used last is last.
  std::vector<std::vector<Token>> seen_;  // The drafts' histories.
};

/// The draft layers attend to the whole model's own keys and values, which is far better than any of their own making.
class SelfDrafter final : public TextDrafter {
 public:
  SelfDrafter(Model& model, std::size_t tokens) : model_{model}, grower_{model.cache(), tokens} {}

  void propose(std::span<Draft> drafts) override {
    grower_.grow_in_passing(drafts, [&](std::span<const Row> rows, std::uint32_t count, Branches branches) {
      return model_.forward_best(rows, count, grower_.tokens(), {{model_.placement().draft_layers, true}, branches});
    });
  }
  std::size_t most_together() const override { return together(most_rows()); }
  std::size_t most_rows() const override {
    return std::min<std::size_t>(model_.logit_rows(), Speculation::widest_level);
  }

 private:
  Model& model_;
  TreeGrower grower_;
};

}  // namespace ntx::detail
