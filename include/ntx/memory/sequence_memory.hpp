// What sequences have left behind in a model: keys and values, a sliding window of them, or a recurrent state.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "ntx/memory/row.hpp"

namespace ntx::detail {

/// What a batch does with the branches of the one before.
enum class Branches {
  dropped,
  kept,  ///< Its rows are numbered on from that one's, and may have those for parents.
};

/// Room is counted in cells. A token takes one, however many sequences share it.
class SequenceMemory {
 public:
  virtual ~SequenceMemory() = default;

  virtual std::uint32_t length(SequenceId sequence) const = 0;
  /// How many of `tokens` a sequence starts with.
  virtual std::uint32_t matching(SequenceId sequence, std::span<const Token> tokens) const = 0;
  /// The greatest length, up to `most`, that truncate() and share() can restore without anything being computed
  /// again. A KV cache can restore any; a recurrent state, only where it has a checkpoint.
  virtual std::uint32_t restorable(SequenceId sequence, std::uint32_t most) const = 0;
  /// Says that others will want the sequence's first `length` tokens, which it is yet to compute.
  virtual void expect_fork(SequenceId /*sequence*/, std::uint32_t /*length*/) {}
  /// Says that the sequence may yet be cut back to `length`, as to before a stop string. It holds until the next call.
  virtual void expect_rollback(SequenceId /*sequence*/, std::uint32_t /*length*/) {}
  /// Says which sequences will go on, so that the states they go on from outlast all checkpoints.
  virtual void set_running(std::span<const SequenceId> /*sequences*/) {}
  /// More sequences than this take each other's room, and are computed again and again.
  virtual std::size_t most_sequences() const { return std::numeric_limits<std::size_t>::max(); }
  /// How many of a pass's `running` sequences can have guesses, and still go back to before them at no cost.
  virtual std::size_t most_guessing(std::size_t running) const { return running; }

  /// Appends a batch's rows, or forks branches with them. If it throws, the sequences are as they were.
  virtual void admit(std::span<const Row> rows, Branches branches) = 0;
  /// Undoes admit(), and drops every branch.
  virtual void retract() = 0;
  /// Commits the path to a row of the last batch, which becomes its whole sequence.
  virtual void keep(std::size_t row) = 0;
  /// Rolls a sequence back to at most `length` tokens, and drops its branches.
  virtual void truncate(SequenceId sequence, std::uint32_t length) = 0;
  /// Replaces `to` with the first `length` tokens of another sequence, which take no more room.
  virtual void share(SequenceId from, SequenceId to, std::uint32_t length) = 0;

  /// Those of branches count, since the next batch drops them.
  virtual std::uint32_t free_cells() const = 0;
  /// The room for a batch that keeps the branches.
  virtual std::uint32_t unused_cells() const = 0;
  /// The room that these sequences take between them.
  virtual std::uint32_t cells_of(std::span<const SequenceId> sequences) const = 0;
  /// What the lengths of one batch's sequences may add up to.
  virtual std::uint64_t most_attended() const = 0;
};

}  // namespace ntx::detail
