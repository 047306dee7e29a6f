// The loop that SPM and BPE share: join the best pair of neighbours until none can be joined.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "ntx/core/token.hpp"
#include "ntx/text/vocabulary.hpp"

namespace ntx::detail {

/// A run of bytes, and its token if it has one.
struct Symbol {
  std::string_view bytes;
  Token token = no_token;
};

/// What two neighbours can become. The lowest rank goes first, and the leftmost among equals.
struct Merge {
  static constexpr std::uint32_t never = std::numeric_limits<std::uint32_t>::max();

  std::uint32_t rank = never;
  Token token = no_token;
};

/// Scratch space for merging, reused from word to word.
///
/// Ranks are kept in a tournament tree rather than a heap. It holds no stale entries, and on a long run of one
/// character, where merges sweep from left to right, it stays in the cache.
class PairMerger {
 public:
  /// Cuts `word` (not empty, under 4 GiB) with `first_symbol(rest)`, merges as `join(left, right, joined_bytes)`
  /// allows, and calls `emit(symbol)` for what remains.
  template <class FirstSymbol, class Join, class Emit>
  void merge(std::string_view word, const FirstSymbol& first_symbol, const Join& join, const Emit& emit) {
    const auto end = static_cast<std::uint32_t>(word.size());
    nodes_.resize(end);
    for (std::uint32_t at = 0, previous = 0; at < end; previous = at, at = nodes_[at].next) {
      const Symbol symbol = first_symbol(word.substr(at));
      nodes_[at] = {previous, at + static_cast<std::uint32_t>(symbol.bytes.size()), symbol.token, no_token};
    }

    const auto rank_pair = [&](std::uint32_t at) {
      Node& left = nodes_[at];
      if (left.next == end) return Merge::never;
      const Node& right = nodes_[left.next];
      const Merge found = join(left.token, right.token, word.substr(at, right.next - at));
      left.joined = found.token;
      return found.rank;
    };
    leaves_ = std::bit_ceil(word.size());
    ranks_.assign(2 * leaves_, Merge::never);
    for (std::uint32_t at = 0; at < end; at = nodes_[at].next) ranks_[leaves_ + at] = rank_pair(at);
    for (std::size_t parent = leaves_ - 1; parent > 0; --parent) ranks_[parent] = best_below(parent);

    while (ranks_[1] != Merge::never) {
      const std::uint32_t at = leftmost_best();
      Node& left = nodes_[at];
      set_rank(left.next, Merge::never);
      left.token = left.joined;
      left.next = nodes_[left.next].next;
      if (left.next != end) nodes_[left.next].previous = at;
      set_rank(at, rank_pair(at));
      if (at > 0) set_rank(left.previous, rank_pair(left.previous));
    }

    for (std::uint32_t at = 0; at < end; at = nodes_[at].next) {
      emit(Symbol{word.substr(at, nodes_[at].next - at), nodes_[at].token});
    }
  }

 private:
  /// The symbol that starts at this offset in the word.
  struct Node {
    std::uint32_t previous;
    std::uint32_t next;
    Token token;
    Token joined;  // What it would become with the next one.
  };

  std::uint32_t best_below(std::size_t parent) const { return std::min(ranks_[2 * parent], ranks_[2 * parent + 1]); }

  std::uint32_t leftmost_best() const {
    std::size_t node = 1;
    while (node < leaves_) node = 2 * node + (ranks_[2 * node] == ranks_[1] ? 0 : 1);
    return static_cast<std::uint32_t>(node - leaves_);
  }

  void set_rank(std::uint32_t at, std::uint32_t rank) {
    std::size_t node = leaves_ + at;
    ranks_[node] = rank;
    for (node /= 2; node > 0 && ranks_[node] != best_below(node); node /= 2) ranks_[node] = best_below(node);
  }

  std::vector<Node> nodes_;
  std::vector<std::uint32_t> ranks_;  // The root is at 1; the pair that starts at offset i is at leaves_ + i.
  std::size_t leaves_ = 0;
};

}  // namespace ntx::detail
