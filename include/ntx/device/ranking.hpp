// Finding the best logits of each row.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "ntx/core/bytes.hpp"
#include "ntx/core/token.hpp"
#include "ntx/device/operations.hpp"

namespace ntx::detail {

/// Writes each row's `count` highest logits, best first. NaN ranks above all, and the lower token first among equals.
struct Ranking {
  static constexpr std::uint32_t run = 4096;
  static constexpr std::uint32_t most_on_device = 1024;

  /// In tokens, for each row.
  static std::uint64_t scratch_size(std::uint32_t width, std::uint32_t count) { return ceil_div(width, run) * count; }

  Activations logits;
  std::uint32_t count = 0;      ///< From 1 to the width.
  ScoredToken* best = nullptr;  ///< [row][count]
  Token* scratch = nullptr;     ///< The host needs none.
};

inline void rank_on_host(const Ranking& ranking) {
  const auto better = [](const ScoredToken& a, const ScoredToken& b) {
    if (std::isnan(a.logit) != std::isnan(b.logit)) return std::isnan(a.logit);
    return a.logit > b.logit || (!(a.logit < b.logit) && a.token < b.token);
  };
  for (std::size_t row = 0; row < ranking.logits.rows; ++row) {
    const float* const logits = ranking.logits.data + row * ranking.logits.stride;
    const std::span best{ranking.best + row * ranking.count, ranking.count};
    for (std::uint32_t token = 0; token < ranking.count; ++token)
      best[token] = {logits[token], static_cast<Token>(token)};
    // The heap has the worst of them on top.
    std::ranges::make_heap(best, better);
    for (std::uint32_t token = ranking.count; token < ranking.logits.width; ++token) {
      if (logits[token] <= best.front().logit) continue;
      const ScoredToken candidate{logits[token], static_cast<Token>(token)};
      if (!better(candidate, best.front())) continue;
      std::ranges::pop_heap(best, better);
      best.back() = candidate;
      std::ranges::push_heap(best, better);
    }
    std::ranges::sort_heap(best, better);
  }
}

}  // namespace ntx::detail
