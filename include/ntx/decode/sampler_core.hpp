// What is behind a Sampler, whose header describes the public members.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <span>
#include <utility>
#include <vector>

#include "ntx/core/counter_random.hpp"
#include "ntx/core/error.hpp"
#include "ntx/core/token.hpp"
#include "ntx/decode/adjustments.hpp"
#include "ntx/decode/sampling.hpp"

namespace ntx::detail {

class SamplerCore {
 public:
  SamplerCore(Sampling sampling, std::size_t prompt_tokens)
      : sampling_{std::move(sampling)},
        raises_{raises(sampling_)},
        adjustments_{adjustments_for(sampling_, prompt_tokens)} {
    const auto require = [](bool holds, const char* name, const char* range, auto value) {
      if (!holds) throw UsageError{util::concat(name, " must be ", range, ", not ", value)};
    };
    const auto& [temperature, top_k, top_p, min_p, penalty, last_n, seed, presence, frequency, bias] = sampling_;
    require(temperature >= 0 && temperature < infinity, "the temperature", "0 or more", temperature);
    require(top_p >= 0 && top_p <= 1, "top-p", "between 0 and 1", top_p);
    require(min_p >= 0 && min_p <= 1, "min-p", "between 0 and 1", min_p);
    require(penalty > 0 && penalty < infinity, "the repeat penalty", "more than 0", penalty);
    require(last_n >= -1, "the number of tokens to penalise", "0 or more, or -1 for all", last_n);
    require(std::abs(presence) <= 2, "the presence penalty", "between -2 and 2", presence);
    require(std::abs(frequency) <= 2, "the frequency penalty", "between -2 and 2", frequency);
    for (const auto [logit, token] : bias)
      require(std::abs(logit) <= 100 || logit == -infinity, "a logit bias", "between -100 and 100", logit);
  }

  const Sampling& settings() const { return sampling_; }

  Token sample(std::span<const float> logits, std::span<const Token> history, std::span<const std::uint32_t> allowed) {
    if (!allowed.empty() && allowed.size() * 32 < logits.size())
      throw UsageError{"cannot sample: the mask of allowed tokens is shorter than the logits"};
    note_adjusted(history, logits.size());
    gather_best(logits, allowed, std::min(kept(), logits.size()));
    return choose(history.size());
  }

  std::size_t best_needed(std::size_t length) const {
    return kept() == all || raises_ ? all : kept() + adjustments_.most_after(length);
  }

  void commit(std::span<const Token> history) { adjustments_.commit(history); }

  Token sample_best(std::span<const ScoredToken> best, std::span<const Token> history) {
    if (best.size() < best_needed(history.size()))
      throw UsageError{util::concat("cannot sample from only the best ", best.size(), " logits with these settings")};
    take_adjusted(best, history);
    if (candidates_.size() > kept()) keep_best(kept());
    return choose(history.size());
  }

  void shrink() { candidates_ = std::vector<Candidate>{}; }

  static DrawNoise noise_at(const Sampling& sampling, std::size_t position) {
    // The filters drop many a token that has luck, which makes it count for less.
    const bool filters = sampling.top_k > 0 || sampling.top_p < 1 || sampling.min_p > 0;
    return {{sampling.seed, position}, sampling.temperature * (filters ? 0.7 : 1)};
  }

  std::span<const ScoredToken> foresee(std::span<const ScoredToken> best, std::span<const Token> history) {
    take_adjusted(best, history);
    const DrawNoise noise = noise_at(sampling_, history.size());
    for (auto& [logit, token] : candidates_) logit += noise.of(token);
    return candidates_;
  }

 private:
  using Candidate = ScoredToken;

  static constexpr float infinity = std::numeric_limits<float>::infinity();
  static constexpr std::size_t all = std::numeric_limits<std::size_t>::max();
  static constexpr std::size_t block = 16;

  static constexpr auto better = [](const Candidate& a, const Candidate& b) {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
  };

  /// How many tokens top-k keeps.
  std::size_t kept() const {
    return sampling_.temperature == 0 ? 1 : sampling_.top_k > 0 ? static_cast<std::size_t>(sampling_.top_k) : all;
  }

  /// Whether a penalty or a bias can make a token likelier.
  static bool raises(const Sampling& sampling) {
    return sampling.repeat_penalty < 1 || sampling.presence_penalty < 0 || sampling.frequency_penalty < 0 ||
           std::ranges::any_of(sampling.logit_bias, [](const ScoredToken& bias) { return bias.logit > 0; });
  }

  static Adjustments adjustments_for(const Sampling& sampling, std::size_t prompt_tokens) {
    constexpr std::size_t endless = Adjustments::endless;
    const std::size_t window = sampling.repeat_last_n < 0 ? endless : static_cast<std::size_t>(sampling.repeat_last_n);
    const bool counts_output = sampling.presence_penalty != 0 || sampling.frequency_penalty != 0;
    return {sampling.repeat_penalty == 1 ? 0 : window, counts_output ? prompt_tokens : endless, sampling.logit_bias};
  }

  void take_adjusted(std::span<const ScoredToken> best, std::span<const Token> history) {
    note_adjusted(history, std::numeric_limits<Token>::max());
    candidates_.clear();
    for (const auto [logit, token] : best) {
      if (!(logit < infinity)) throw broken_logit({logit, token});
      if (logit == -infinity) continue;
      const Adjustment* const adjustment = adjustments_.find(token);
      candidates_.push_back({adjustment != nullptr ? adjusted(logit, *adjustment) : logit, token});
    }
  }

  /// Chooses among the candidates that top-k left.
  Token choose(std::size_t position) {
    if (candidates_.empty()) throw Error{"cannot sample: every logit is -infinity"};
    if (sampling_.temperature == 0) return candidates_.front().token;

    const float highest = std::ranges::max(candidates_, {}, &Candidate::logit).logit;
    // Top-p and min-p each keep the best few, so min-p may go first, once top-p has its total. That leaves less to
    // rank.
    const double total = sampling_.top_p < 1 ? mass(candidates_, highest) : 0;
    if (sampling_.min_p > 0) drop_below(highest + std::log(sampling_.min_p));
    if (sampling_.top_p < 1) keep_nucleus(highest, total);
    return draw(highest, CounterRandom{sampling_.seed, position});
  }

  void note_adjusted(std::span<const Token> history, std::size_t tokens) {
    adjustments_.follow(history);
    if (!adjustments_.lie_below(tokens)) {
      throw UsageError{
          util::concat("cannot sample: the history or a bias has a token outside the ", tokens, " logits")};
    }
  }

  /// Leaves the best `count` tokens in candidates_, in no order. This is the only pass over the logits: a bar rises as
  /// good ones are found, and soon almost every block lies below it. Only tokens that may be raised are looked at
  /// apart.
  void gather_best(std::span<const float> logits, std::span<const std::uint32_t> allowed, std::size_t count) {
    const auto bits_from = [&](std::size_t token) {
      return allowed.empty() ? ~0U : allowed[token / 32] >> (token % 32);
    };
    candidates_.clear();
    float bar = -infinity;
    for (std::size_t first = 0; first < logits.size(); first += block) {
      const std::size_t end = std::min(first + block, logits.size());
      if (bits_from(first) % (1U << block) == 0) continue;
      if (end - first == block && block_at_most(&logits[first], bar)) continue;
      for (std::size_t index = first; index < end; ++index) {
        Candidate candidate{logits[index], static_cast<Token>(index)};
        if (candidate.logit <= bar || bits_from(index) % 2 == 0) continue;
        if (!(candidate.logit < infinity)) throw broken_logit(candidate);
        if (const Adjustment* const adjustment = adjustments_.find(candidate.token)) {
          candidate.logit = adjusted(candidate.logit, *adjustment);
          if (raises_ || candidate.logit <= bar) continue;
        }
        candidates_.push_back(candidate);
        if (candidates_.size() == 2 * count) bar = keep_best(count);
      }
    }
    if (raises_) {
      for (const auto& [token, adjustment] : adjustments_.all()) {
        if (logits[token] > -infinity && bits_from(token) % 2 != 0)
          candidates_.push_back({adjusted(logits[token], adjustment), token});
      }
    }
    if (candidates_.size() > count) keep_best(count);
  }

  /// False if there is a NaN. Written with vector types, since g++ -O2 leaves such a loop scalar.
  static bool block_at_most(const float* logits, float bar) {
    using Floats = float __attribute__((vector_size(16)));
    const auto lanes_at_most = [&](std::size_t first) {
      Floats lanes;
      std::memcpy(&lanes, logits + first, sizeof lanes);
      return lanes <= bar;
    };
    const auto all = lanes_at_most(0) & lanes_at_most(4) & lanes_at_most(8) & lanes_at_most(12);
    const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(all);
    return ~(halves[0] & halves[1]) == 0;
  }

  static Error broken_logit(Candidate candidate) {
    return Error{util::concat("cannot sample: the logit of token ", candidate.token, " is ",
                              std::isnan(candidate.logit) ? "NaN" : "+infinity",
                              "; the model's weights are damaged, or its arithmetic overflowed")};
  }

  float adjusted(float logit, const Adjustment& adjustment) const {
    constexpr float largest = std::numeric_limits<float>::max();
    logit += adjustment.bias;
    if (adjustment.recent > 0) logit = logit > 0 ? logit / sampling_.repeat_penalty : logit * sampling_.repeat_penalty;
    if (adjustment.outputs > 0) logit -= sampling_.presence_penalty + adjustment.outputs * sampling_.frequency_penalty;
    return std::clamp(logit, -largest, largest);
  }

  /// Returns the lowest logit kept.
  float keep_best(std::size_t count) {
    std::ranges::nth_element(candidates_, candidates_.begin() + static_cast<std::ptrdiff_t>(count - 1), better);
    candidates_.resize(count);
    return candidates_.back().logit;
  }

  void drop_below(float lowest) {
    std::erase_if(candidates_, [lowest](const Candidate& candidate) { return candidate.logit < lowest; });
  }

  /// In multiples of the likeliest token's probability.
  static double mass(std::span<const Candidate> candidates, float highest) {
    double sum = 0;
    for (const Candidate& candidate : candidates) sum += std::exp(candidate.logit - highest);
    return sum;
  }

  /// Finds top-p's cut by bisection, which takes linear time where sorting would not.
  void keep_nucleus(float highest, double total) {
    // Those before `first` are in, and those from `last` on are out.
    auto first = candidates_.begin();
    auto last = candidates_.end();
    for (double missing = sampling_.top_p * total; last - first > 1;) {
      const auto middle = first + (last - first) / 2;
      std::nth_element(first, middle, last, better);
      if (const double upper_half = mass({first, middle}, highest); upper_half >= missing) {
        last = middle;
      } else {
        missing -= upper_half;
        first = middle;
      }
    }
    candidates_.erase(last, candidates_.end());
  }

  /// Takes the highest score after adding Gumbel noise, which is a draw from the softmax. Each token has noise of its
  /// own, so logits that differ by rounding, as between devices, give the same token except at a near-tie.
  Token draw(float highest, CounterRandom random) const {
    const double scale = 1.0 / sampling_.temperature;
    Token winner = candidates_.front().token;
    double best = -infinity;
    for (const auto [logit, token] : candidates_) {
      const double score = (static_cast<double>(logit) - highest) * scale;
      const std::uint64_t bits = random.bits(static_cast<std::uint64_t>(token));
      // The noise is below -log(1 - u), and the leading ones bound that. It spares nearly all the logarithms.
      if (score + (std::countl_one(bits) + 1) * std::numbers::ln2 < best) continue;
      const double noisy = score + CounterRandom::gumbel(bits);
      if (noisy > best) {
        best = noisy;
        winner = token;
      }
    }
    return winner;
  }

  Sampling sampling_;
  bool raises_;
  Adjustments adjustments_;
  std::vector<Candidate> candidates_;
};

}  // namespace ntx::detail
