// Finding the best logits of each row.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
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
  /// In words, for each row.
  NTX_HOST_DEVICE static std::uint32_t mask_size(std::uint32_t width) { return (width + 31) / 32; }

  Activations logits;
  std::uint32_t count = 0;      ///< From 1 to the width.
  ScoredToken* best = nullptr;  ///< [row][count]
  Token* scratch = nullptr;     ///< The host needs none.
  /// [row][mask_size()], or null for all. The logit of token t counts as -infinity unless bit t % 32 of word t / 32 is
  /// set.
  const std::uint32_t* allowed = nullptr;
  /// [row][width], or null. If the logits are only some tokens', `best` gets these in place of the logits' indices.
  const Token* names = nullptr;

  NTX_HOST_DEVICE Token name_of(std::size_t row, Token index) const {
    return names != nullptr ? names[row * logits.width + index] : index;
  }
};

/// `allowed` is one row of Ranking::allowed.
inline void rank_row(std::span<const float> logits, const std::uint32_t* allowed, std::span<ScoredToken> best) {
  constexpr float lowest = -std::numeric_limits<float>::infinity();
  const auto better = [](const ScoredToken& a, const ScoredToken& b) {
    if (std::isnan(a.logit) != std::isnan(b.logit)) return std::isnan(a.logit);
    return a.logit > b.logit || (!(a.logit < b.logit) && a.token < b.token);
  };
  const auto bits_from = [&](std::size_t token) {
    return allowed != nullptr ? allowed[token / 32] >> token % 32 : ~0U;
  };
  for (std::size_t token = 0; token < best.size(); ++token)
    best[token] = {bits_from(token) % 2 != 0 ? logits[token] : lowest, static_cast<Token>(token)};
  // The heap has the worst of them on top.
  std::ranges::make_heap(best, better);
  for (std::size_t first = best.size(), end = 0; first < logits.size(); first = end) {
    end = std::min(first / 32 * 32 + 32, logits.size());
    if (bits_from(first) == 0) continue;
    for (std::size_t token = first; token < end; ++token) {
      if (logits[token] <= best.front().logit || bits_from(token) % 2 == 0) continue;
      const ScoredToken candidate{logits[token], static_cast<Token>(token)};
      if (!better(candidate, best.front())) continue;
      std::ranges::pop_heap(best, better);
      best.back() = candidate;
      std::ranges::push_heap(best, better);
    }
  }
  std::ranges::sort_heap(best, better);
}

inline void rank_on_host(const Ranking& ranking) {
  const Activations& logits = ranking.logits;
  for (std::size_t row = 0; row < logits.rows; ++row) {
    const std::span best{ranking.best + row * ranking.count, ranking.count};
    rank_row({logits.data + row * logits.stride, logits.width},
             ranking.allowed != nullptr ? ranking.allowed + row * Ranking::mask_size(logits.width) : nullptr, best);
    for (ScoredToken& one : best) one.token = ranking.name_of(row, one.token);
  }
}

}  // namespace ntx::detail
