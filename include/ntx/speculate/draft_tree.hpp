// What a Drafter writes its guesses into.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ntx/core/stopwatch.hpp"
#include "ntx/memory/row.hpp"

namespace ntx {

class Sampler;

namespace detail {
class Controller;
struct DrawNoise;
class Guesses;
class Model;
enum class Guesser : std::uint8_t;
}  // namespace detail

/// The engine checks the likeliest paths. It learns what a drafter's probabilities are worth, so they may be rough.
class DraftTree {
 public:
  using Node = std::uint32_t;
  static constexpr Node root = 0;  ///< The history's last token.

  /// Internal. Guesses are below `tokens`. `model` may be null.
  DraftTree(detail::Guesses& guesses, detail::Controller& controller, detail::Guesser guesser, Sampler& sampler,
            std::span<const Token> history, std::size_t tokens, SequenceId sequence, detail::Model* model = nullptr)
      : guesses_{guesses},
        controller_{controller},
        guesser_{guesser},
        sampler_{sampler},
        history_{history},
        tokens_{tokens},
        sequence_{sequence},
        model_{model} {}

  /// Where the model holds the history. It tells apart the requests that run at once.
  SequenceId sequence() const { return sequence_; }
  /// The model's final hidden state, from which it chose the root: after the last norm, or all the streams of a model
  /// that has several. Empty if the last pass did not compute it.
  std::vector<float> hidden_state() const;

  Token token(Node node) const;
  Node parent(Node node) const;
  std::uint32_t depth(Node node) const;
  /// How many guesses the pass can check at most.
  std::uint32_t capacity() const;

  /// Guesses that `token` follows `parent`, with that probability if `parent` is right. Returns nothing for a guess
  /// that is too deep, too unlikely to be checked, or outside the vocabulary.
  std::optional<Node> add(Node parent, Token token, float probability);

  /// Guesses from a model's highest logits after `parent`, in the light of how the token will be sampled.
  void add_logits(Node parent, std::span<const ScoredToken> best);

  /// For a drafter whose guesses take time: the nodes that are worth continuing next, a level at a time, starting with
  /// the root. Empty when it is time to stop. It lasts until the next call.
  std::span<const Node> next_level();
  /// Internal: the time until the next level is shared by so many trees.
  void share_time(std::size_t trees) { sharers_ = trees; }
  /// Internal: what add_logits() adds for the token at that position.
  detail::DrawNoise noise_at(std::uint32_t position) const;

 private:
  detail::Guesses& guesses_;
  detail::Controller& controller_;
  detail::Guesser guesser_;
  Sampler& sampler_;
  std::span<const Token> history_;
  std::size_t tokens_;
  SequenceId sequence_;
  detail::Model* model_;

  std::vector<Token> path_;
  std::vector<ScoredToken> scores_;
  util::Stopwatch clock_;
  std::vector<Node> level_;
  std::uint32_t levels_ = 0;
  double level_start_ = 0;
  double spent_ = 0;
  std::size_t sharers_ = 1;
};

}  // namespace ntx
