// Compares a generation with plain decoding, where the two may round differently.
#pragma once

#include <algorithm>
#include <random>

#include "harness.hpp"

namespace ntx::test {

/// Whether sampling gives `token` from some logits that are each within 3% of their standard deviation of these. A
/// filter's cut can tie too, so it may take more than the two tokens to move.
inline bool is_near_tie(Sampler& sampler, std::span<const float> logits, std::span<const Token> history, Token token) {
  double squares = 0;
  for (const float logit : logits) squares += logit * logit;
  const auto nudge = static_cast<float>(0.03 * std::sqrt(squares / logits.size()));
  std::mt19937 random{1};
  std::vector<float> moved(logits.size());
  for (int attempt = 0; attempt < 1000; ++attempt) {
    std::ranges::transform(logits, moved.begin(),
                           [&](float logit) { return logit + (random() % 2 == 0 ? nudge : -nudge); });
    if (sampler.sample(moved, history) == token) return true;
  }
  return false;
}

/// Decodes `tokens` one by one. Each must be what sampling gives there, or a near-tie. Returns how many of those.
inline int near_ties(Engine<>& engine, std::vector<Token> history, const Sampling& sampling,
                     std::span<const Token> tokens) {
  Sampler sampler{sampling, history.size()};
  engine.truncate(0, 0);
  std::span<const float> logits = engine.feed(history);
  int ties = 0;
  for (const Token token : tokens) {
    if (const Token plain = sampler.sample(logits, history); plain != token) {
      INFO("seed ", sampling.seed, ": the logit is ", logits[token], ", and that of plain decoding's token ",
           logits[plain]);
      CHECK(is_near_tie(sampler, logits, history, token));
      ++ties;
    }
    history.push_back(token);
    logits = engine.feed({&token, 1});
  }
  return ties;
}

/// Greedy, sampled from the best few, sampled from all, and with every penalty.
inline Sampling some_sampling(std::uint64_t seed) {
  const std::array<Sampling, 4> kinds{
      {{.temperature = 0},
       {.temperature = 0.7F, .top_p = 1},
       {.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0},
       {.top_p = 1, .repeat_penalty = 1.3F, .repeat_last_n = 8, .presence_penalty = 0.5F, .frequency_penalty = 0.2F}}};
  Sampling sampling = kinds.at(seed % kinds.size());
  sampling.seed = seed;
  return sampling;
}

inline void check_same(const Generation& actual, const Generation& expected) {
  CHECK(actual.tokens == expected.tokens);
  CHECK(actual.text == expected.text);
  CHECK(actual.finish == expected.finish);
}

}  // namespace ntx::test
