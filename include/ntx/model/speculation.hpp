// Who guesses an engine's next tokens, and how many.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "ntx/core/error.hpp"
#include "ntx/core/token.hpp"

namespace ntx {

class DraftTree;

/// `propose` adds to the tree its guesses at what follows `history`, which is the prompt and the output so far. No
/// guess can change the output. An optional `prepare(history)` is told of a long text that a later history will start
/// with. Requests that share a pass take turns.
template <class D>
concept Drafter = std::move_constructible<D> && requires(D drafter, std::span<const Token> history, DraftTree& tree) {
  drafter.propose(history, tree);
};

/// Any Drafter, or none. Copies share it.
class AnyDrafter {
 public:
  AnyDrafter() = default;
  template <class D>
    requires(!std::same_as<D, AnyDrafter> && Drafter<D>)
  AnyDrafter(D drafter) {
    const auto held = std::make_shared<D>(std::move(drafter));
    propose_ = [held](std::span<const Token> history, DraftTree& tree) { held->propose(history, tree); };
    if constexpr (requires(std::span<const Token> history) { held->prepare(history); })
      prepare_ = [held](std::span<const Token> history) { held->prepare(history); };
  }

  explicit operator bool() const { return static_cast<bool>(propose_); }
  void propose(std::span<const Token> history, DraftTree& tree) const { propose_(history, tree); }
  void prepare(std::span<const Token> history) const {
    if (prepare_) prepare_(history);
  }

 private:
  std::function<void(std::span<const Token>, DraftTree&)> propose_;
  std::function<void(std::span<const Token>)> prepare_;
};

/// At most one of `draft_model`, `self`, `drafter` and `mtp`; `lookup` goes with any.
struct Speculation {
  static constexpr std::uint32_t most_depth = 64;
  static constexpr std::uint32_t most_nodes = 4095;
  static constexpr std::uint32_t usual_level = 16;  ///< The nodes that a drafter continues at once.
  static constexpr std::uint32_t widest_level =
      64;  ///< Those of a draft model's largest trees, or of several requests together.

  std::filesystem::path draft_model;  ///< A small GGUF with the same vocabulary, or an mtp- file. It is resident.
  bool self = false;                  ///< Keep the layers that matter most resident, whole, and draft with them.
  AnyDrafter drafter;                 ///< One of your own.
  bool lookup = false;                ///< Guess that the text goes on as it did where it last ended alike.
  /// A tree's depth, and the guesses in a pass, which its requests share. What is not given follows from measured times
  /// and acceptance.
  std::optional<std::uint32_t> depth;
  std::optional<std::uint32_t> nodes;
  /// Draft with the file's block for multi-token prediction. By default, if there is one, the budgets have room for it
  /// and no other drafter is named.
  std::optional<bool> mtp;
  /// Only to time speculation: the drafter's first choice is taken with this probability, in place of the model's
  /// token. The text is then not the model's.
  std::optional<double> simulated_acceptance;

  bool has_other_drafter() const { return !draft_model.empty() || self || drafter; }
  /// Whether a drafter is named. Placement::mtp says what became of the default.
  bool enabled() const { return has_other_drafter() || lookup || mtp == true; }
};

namespace detail {

/// Each row needs room for its logits, so there are no more than are likely to pay.
inline std::uint32_t most_tree_rows(const Speculation& speculation, bool gpu) {
  if (!speculation.enabled()) return 1;
  if (speculation.nodes) return *speculation.nodes + 1;
  const std::uint32_t usual = speculation.has_other_drafter() ? (gpu ? 256 : 64) : speculation.lookup ? 32 : 16;
  return std::max(speculation.depth.value_or(0) + 1, usual);
}

/// The rows in a draft model's pass. Only a GPU takes more for the same time.
inline std::uint32_t draft_rows(const Speculation& speculation, bool gpu, bool has_many_requests) {
  const bool wide = (gpu && has_many_requests) || speculation.nodes > 8 * Speculation::usual_level;
  return wide ? Speculation::widest_level : Speculation::usual_level;
}

/// A draft model's room for its trees, in cells of its KV cache.
inline std::uint32_t draft_cells(std::size_t rows) { return 32 * static_cast<std::uint32_t>(rows); }

inline void check(const Speculation& speculation, std::uint32_t batch) {
  const auto& [draft_model, self, drafter, lookup, depth, nodes, mtp, acceptance] = speculation;
  if (int{!draft_model.empty() || mtp == true} + int{self} + int{static_cast<bool>(drafter)} > 1)
    throw UsageError{"choose one drafter: a draft model, the MTP block, the model's own layers, or one of your own"};
  // Until the file has been read, it may have an MTP block.
  if (depth != 0U && (depth || nodes || acceptance) && !speculation.enabled() && mtp == false) {
    throw UsageError{concat(acceptance ? "acceptance is to be simulated" : "the tree has a depth or a size",
                            ", but no drafter: give --draft-model, --lookup or --self-spec")};
  }
  if (const double rate = acceptance.value_or(0); !(rate >= 0 && rate <= 1))
    throw UsageError{concat("the simulated acceptance must be from 0 to 1, not ", rate)};
  if (depth > Speculation::most_depth)
    throw UsageError{concat("a tree can be at most ", Speculation::most_depth, " deep")};
  if (nodes > Speculation::most_nodes)
    throw UsageError{concat("a tree can have at most ", Speculation::most_nodes, " nodes")};
  if (const std::uint32_t least = nodes.value_or(depth.value_or(0)); batch > 0 && least >= batch)
    throw UsageError{concat("a tree of ", least, " guesses needs a batch of ", least + 1, ", not ", batch)};
}

}  // namespace detail
}  // namespace ntx
