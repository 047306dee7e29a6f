// The part of a vocabulary that a draft scores. Tokens are roughly in the order of their frequency, but only within a
// language, and each language has a stretch of its own. So it is the blocks of tokens that a text has lately used.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "ntx/core/bytes.hpp"
#include "ntx/core/token.hpp"

namespace ntx::detail {

class FrequentTokens {
 public:
  /// Of a vocabulary's first `tokens`.
  explicit FrequentTokens(std::uint32_t tokens) : tokens_{tokens}, is_scored_(util::ceil_div(tokens, block)) {
    std::fill_n(is_scored_.begin(), std::min(is_scored_.size(), first_blocks), true);
  }

  void add(std::span<const Token> history) {
    std::vector<std::size_t> uses(is_scored_.size());
    for (const Token token : history.last(std::min(history.size(), recent))) {
      const std::size_t index = token / block;
      if (index < uses.size() && ++uses[index] >= least_uses) is_scored_[index] = true;
    }
  }

  /// Ascending, with those of every text.
  std::vector<TokenRange> ranges() const {
    std::vector<TokenRange> all;
    for (std::uint32_t first = 0; first < tokens_; first += block) {
      if (!is_scored_[first / block]) continue;
      if (all.empty() || all.back().end != first) all.push_back({first});
      all.back().end = std::min(first + block, tokens_);
    }
    return all;
  }

 private:
  static constexpr std::uint32_t block = 16384;
  static constexpr std::size_t recent = 512;
  static constexpr std::size_t first_blocks = 2;  // Every text needs their digits and punctuation.
  static constexpr std::size_t least_uses = 2;    // A block adds about half a percent to a round's time.

  std::uint32_t tokens_;
  std::vector<bool> is_scored_;  // By block.
};

}  // namespace ntx::detail
