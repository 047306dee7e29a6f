// A drafter as the scheduler sees it: one that serves several texts.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <utility>

#include "ntx/model/speculation.hpp"
#include "ntx/speculate/draft_tree.hpp"

namespace ntx::detail {

/// A text's tree, which is to be grown.
struct Draft {
  std::span<const Token> history;
  DraftTree tree;
};

class TextDrafter {
 public:
  virtual ~TextDrafter() = default;

  /// Tells of a text that the sequence's next history will start with. Only its first `shared` tokens may be taken from
  /// other texts, since time would show a stranger how much more they have in common.
  virtual void prepare(SequenceId /*sequence*/, std::span<const Token> /*history*/, std::size_t /*shared*/) {}
  virtual bool can_draft(SequenceId /*sequence*/) const { return true; }
  /// For up to most_together() texts that it can draft for.
  virtual void propose(std::span<Draft> drafts) = 0;
  /// That can share its passes.
  virtual std::size_t most_together() const { return 1; }
  /// The nodes that it can continue at once, in all.
  virtual std::size_t most_rows() const { return Speculation::usual_level; }
  /// That can take turns without being computed again and again.
  virtual std::size_t most_texts() const { return std::numeric_limits<std::size_t>::max(); }
};

class UsersDrafter final : public TextDrafter {
 public:
  explicit UsersDrafter(AnyDrafter drafter) : drafter_{std::move(drafter)} {}

  void prepare(SequenceId /*sequence*/, std::span<const Token> history, std::size_t /*shared*/) override {
    drafter_.prepare(history);
  }
  void propose(std::span<Draft> drafts) override { drafter_.propose(drafts.front().history, drafts.front().tree); }

 private:
  AnyDrafter drafter_;
};

}  // namespace ntx::detail
