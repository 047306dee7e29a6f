#pragma once

#include <cstdint>

#include "ntx/core/counter_random.hpp"
#include "ntx/core/token.hpp"
#include "ntx/device/rowwise/team.hpp"

namespace ntx::detail {

/// Chooses the token that a chain of drafts goes on with, and fetches its embedding, so that the next level need not
/// wait for the host.
struct DraftChoice {
  const ScoredToken* ranked = nullptr;
  std::uint32_t count = 0;
  DrawNoise noise;
  ScoredToken* noisy = nullptr;  ///< Scratch, as long as `ranked`.
  ScoredToken* best = nullptr;   ///< Gets the ranked tokens, and then the chosen one.
  const std::uint32_t* table = nullptr;
  std::uint32_t row_words = 0;
  std::uint32_t* embedding = nullptr;

  static std::uint32_t rows() { return 1; }
  static std::uint32_t parts() { return 1; }

  template <class Team>
  NTX_HOST_DEVICE void run(Team& team, std::uint32_t /*row*/, std::uint32_t /*part*/) const {
    team.for_each(0, count, [&](std::uint32_t i) {
      const auto [logit, token] = ranked[i];
      best[i] = {logit, token};
      noisy[i] = {logit + noise.of(token), token};
    });
    team.sync();
    ScoredToken chosen = noisy[0];
    for (std::uint32_t i = 1; i < count; ++i) chosen = noisy[i].logit > chosen.logit ? noisy[i] : chosen;
    if (team.rank() == 0) best[count] = chosen;
    const std::uint32_t* const row = table + static_cast<std::size_t>(chosen.token) * row_words;
    team.for_each(0, row_words, [&](std::uint32_t i) { embedding[i] = row[i]; });
  }
};

}  // namespace ntx::detail
