// All the guesses of one round, as a tree, with the probability of each path.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "ntx/core/token.hpp"
#include "ntx/speculate/odds.hpp"

namespace ntx::detail {

enum class Guesser : std::uint8_t { drafter, lookup, grammar };

class Guesses {
 public:
  using Node = std::uint32_t;
  static constexpr Node root = 0;  ///< The last token that is known. As no node's child, it also stands for none.

  struct Guess {
    Token token = 0;
    Node parent = root;
    std::uint32_t depth = 0;
    std::array<float, 3> claims{};  ///< By Guesser: the probability, given the parent.
    float path = 1;                 ///< That it and all before it are right.
    Node first_child = root;
    Node next_sibling = root;

    float claimed() const { return claims[2] > 0 ? claims[2] : claims[0] + claims[1] - claims[0] * claims[1]; }
    /// Guessers that agree are right more often than either alone, so each combination has odds of its own.
    std::size_t kind() const { return claims[2] > 0 ? 3 : claims[1] == 0 ? 0 : claims[0] == 0 ? 1 : 2; }
  };

  /// The Controller's notes on the guesser whose turn it is.
  struct Growth {
    std::uint32_t most_nodes = 0;
    std::uint32_t most_depth = 0;
    std::uint32_t widest = 0;  ///< Of a level.
    float floor = 0;
    Node spine = root;
  };
  Growth& growth() { return growth_; }
  const Growth& growth() const { return growth_; }

  void start(Token last) {
    nodes_.assign(1, {last});
    stale_ = false;
  }

  const Guess& operator[](Node node) const { return nodes_[node]; }
  std::size_t size() const { return nodes_.size(); }

  Node child(Node parent, Token token) const {
    Node node = nodes_[parent].first_child;
    while (node != root && nodes_[node].token != token) node = nodes_[node].next_sibling;
    return node;
  }

  /// The child that was claimed to be likeliest.
  Node best_child(Node parent) const {
    Node best = nodes_[parent].first_child;
    for (Node node = best; node != root; node = nodes_[node].next_sibling) {
      if (nodes_[node].claimed() >= nodes_[best].claimed()) best = node;
    }
    return best;
  }

  /// Returns `root` for a new guess whose path is less likely than `least`.
  Node add(Node parent, Token token, float claim, Guesser guesser, float least) {
    Node node = child(parent, token);
    Guess guess = node != root ? nodes_[node] : Guess{token, parent, nodes_[parent].depth + 1};
    float& claimed = guess.claims[static_cast<std::size_t>(guesser)];
    claimed = std::max(claimed, claim);
    guess.path = path_of(guess);
    if (node != root) {
      stale_ |= guess.first_child != root;
      nodes_[node] = guess;
    } else if (guess.path >= least) {
      node = static_cast<Node>(nodes_.size());
      guess.next_sibling = nodes_[parent].first_child;
      nodes_[parent].first_child = node;
      nodes_.push_back(guess);
    }
    return node;
  }

  /// The `count` likeliest guesses, in that order, which puts each after its parent.
  std::vector<Node> likeliest(std::size_t count) {
    for (Node node = 1; stale_ && node < nodes_.size(); ++node) nodes_[node].path = path_of(nodes_[node]);
    stale_ = false;
    std::vector<Node> order(nodes_.size() - 1);
    std::iota(order.begin(), order.end(), Node{1});
    count = std::min(count, order.size());
    std::ranges::partial_sort(order, order.begin() + static_cast<std::ptrdiff_t>(count), [&](Node a, Node b) {
      return nodes_[a].path > nodes_[b].path || (nodes_[a].path == nodes_[b].path && a < b);
    });
    order.resize(count);
    return order;
  }

  /// Learns from the tokens that did follow the root. A guess counts whether or not a pass checked it.
  void observe(std::span<const Token> tokens) {
    Node at = root;
    for (const Token token : tokens) {
      for (Node node = nodes_[at].first_child; node != root; node = nodes_[node].next_sibling)
        odds_[nodes_[node].kind()].observe(nodes_[node].claimed(), nodes_[node].token == token);
      if (const Node best = best_child(at); best != root && nodes_[best].claims[0] > 0)
        first_choice_ += ((nodes_[best].token == token ? 1.0F : 0.0F) - first_choice_) / std::min(++choices_, 50.0F);
      at = child(at, token);
      if (at == root) return;
    }
  }

  float chance_of_forced(float claim) const { return odds_.back().of(claim); }

  /// The same odds, without any guess.
  Guesses learnt() const {
    Guesses empty;
    empty.odds_ = odds_;
    empty.first_choice_ = first_choice_;
    empty.choices_ = choices_;
    return empty;
  }

  /// How often the drafter's first choice is right.
  float first_choice() const { return first_choice_; }

 private:
  float path_of(const Guess& guess) const {
    return nodes_[guess.parent].path * odds_[guess.kind()].of(guess.claimed());
  }

  std::vector<Guess> nodes_;
  Growth growth_;
  bool stale_ = false;  // A path changed that has others below it.
  std::array<Odds, 4> odds_;
  float first_choice_ = 0.6F;
  float choices_ = 2;
};

}  // namespace ntx::detail
