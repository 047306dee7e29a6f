// Compares a generation with plain decoding, where the two may round differently.
#pragma once

#include <algorithm>

#include "harness.hpp"

namespace ntx::test {

/// Decodes `tokens` one by one. Each must be what sampling gives there, or would be if it and the winner were off by
/// `slack` standard deviations of the logits. Returns how many such near-ties there were.
inline int near_ties(Engine<>& engine, std::vector<Token> history, const Sampling& sampling,
                     std::span<const Token> tokens, float slack) {
  Sampler sampler{sampling, history.size()};
  engine.truncate(0, 0);
  std::span<const float> row = engine.feed(history);
  int ties = 0;
  for (const Token token : tokens) {
    std::vector<float> logits{row.begin(), row.end()};
    if (const Token plain = sampler.sample(logits, history); plain != token) {
      double squares = 0;
      for (const float logit : logits) squares += logit * logit;
      const auto nudge = static_cast<float>(slack * std::sqrt(squares / logits.size()));
      logits[token] += nudge;
      logits[plain] -= nudge;
      CHECK(sampler.sample(logits, history) == token);
      ++ties;
    }
    history.push_back(token);
    row = engine.feed({&token, 1});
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
