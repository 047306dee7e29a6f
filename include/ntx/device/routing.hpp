// Choosing a row's experts, and adding up what they give.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "ntx/device/ranking.hpp"

namespace ntx::detail {

struct Choice {
  std::uint32_t expert = 0;
  float weight = 0;
};

/// Tells the host what was chosen, while the device goes on. An ExpertExchange follows.
struct RoutingPost {
  std::uint32_t* experts = nullptr;  ///< In pinned memory: each choice's expert plus 1. Null for no post.
  Activations inputs;
  float* input_copies = nullptr;     ///< If not null, pinned memory that gets the inputs.
  std::uint32_t* copied = nullptr;   ///< Likewise, a 1 for each row once that is there. The choices may come sooner.
  std::uint32_t* verdict = nullptr;  ///< The exchange's, which starts afresh. Null if this is only a guess.
};

/// The bits of the word by which all of a device's threads agree on an exchange.
struct Verdict {
  static constexpr std::uint32_t stalled = 1;  ///< The device waits no more, until the host clears this.
  // Routing clears the others.
  static constexpr std::uint32_t taken = 2;            ///< The host's orders came in time.
  static constexpr std::uint32_t computed = 4;         ///< So did the CPU's results.
  static constexpr std::uint32_t awaits_orders = 8;    ///< Somebody is looking for the orders.
  static constexpr std::uint32_t awaits_results = 16;  ///< Likewise for the results.
};

/// Takes each row's `used` highest logits, in a Ranking's order, and weights them by their softmax. That equals a
/// softmax over all experts, cut and renormalised. The weights add up to `scale`.
struct Routing {
  static constexpr std::uint32_t most_experts = 1024;
  static constexpr std::uint32_t most_used = 32;
  /// A pass of up to so many rows is decoding, where each launch and each wait for the host counts.
  static constexpr std::uint32_t few_rows = 8;

  Activations logits;
  std::uint32_t used = 0;
  Choice* choices = nullptr;  ///< [row][used]
  /// If not null, each choice's expert is looked up here and written to `groups`, as a group of the one row that has
  /// the choice's index. The host then need not see the choices.
  const RowGroup* experts = nullptr;
  RowGroup* groups = nullptr;
  float scale = 1;
  const float* expert_scales = nullptr;  ///< If not null, each weight is then multiplied by its expert's.
  RoutingPost post{};
  std::uint32_t* counters = nullptr;  ///< For multiply_routed(): a zero for each row, which it leaves so.

  NTX_HOST_DEVICE Choice choice(std::uint32_t expert, float share) const {
    return {expert, expert_scales != nullptr ? share * scale * expert_scales[expert] : share * scale};
  }
};

/// A few normed rows times a router, and their routing.
struct RouterWork {
  /// A layer's own router, and later layers' as guesses. Several rows have at most one of those.
  static constexpr std::uint32_t most_at_once = 4;
  static constexpr std::uint32_t most_guesses = most_at_once - 1;

  Normalization input;
  Product scores;
  Product gate;  ///< A shared expert's. It may have no width.
  Routing routing;
};

/// Adds the weighted results of each row's choices to it, in the order of the choices.
struct Mixing {
  Activations residual;
  std::uint32_t used = 0;
  const Choice* choices = nullptr;
  const float* results = nullptr;         ///< Rows of the residual's width.
  const std::uint32_t* places = nullptr;  ///< Each choice's row of the results. Null if that is its index.
  Store store = Store::add;
  /// If it has data, a row starts with a shared expert's result, times the sigmoid of the logit in its last column.
  Activations shared{};

  NTX_HOST_DEVICE float shared_weight(std::uint32_t row) const {
    return shared.data != nullptr ? 1 / (1 + expf(-shared.row(row)[shared.width - 1])) : 0;
  }
  /// What the choices are added to.
  NTX_HOST_DEVICE float start(std::uint32_t row, std::uint32_t column, float weight) const {
    const float before = store == Store::add ? residual.row(row)[column] : 0;
    return shared.data != nullptr ? before + weight * shared.row(row)[column] : before;
  }
  NTX_HOST_DEVICE const float* result(std::size_t choice) const {
    return results + (places != nullptr ? places[choice] : choice) * residual.width;
  }
};

inline void route_on_host(const Routing& routing, std::uint32_t row) {
  const Activations& logits = routing.logits;
  std::array<ScoredToken, Routing::most_used> room{};
  const std::span best = std::span{room}.first(routing.used);
  rank_on_host({{logits.data + std::size_t{row} * logits.stride, 1, logits.width}, routing.used, best.data()});
  float total = 0;
  for (const ScoredToken& each : best) total += std::exp(each.logit - best.front().logit);
  const RoutingPost& post = routing.post;
  if (post.input_copies != nullptr) {
    std::copy_n(post.inputs.row(row), post.inputs.width, post.input_copies + std::size_t{row} * post.inputs.width);
    post.copied[row] = 1;
  }
  if (post.verdict != nullptr && row == 0) *post.verdict &= Verdict::stalled;
  std::uint32_t index = row * routing.used;
  for (const auto& [logit, expert] : best) {
    routing.choices[index] = routing.choice(expert, std::exp(logit - best.front().logit) / total);
    if (routing.experts != nullptr) routing.groups[index] = routing.experts[expert].of_rows(index, 1);
    if (post.experts != nullptr) post.experts[index] = expert + 1;
    ++index;
  }
}

inline void mix_on_host(const Mixing& mixing, std::uint32_t row) {
  float* const out = mixing.residual.row(row);
  const float shared_weight = mixing.shared_weight(row);
  for (std::uint32_t i = 0; i < mixing.residual.width; ++i) out[i] = mixing.start(row, i, shared_weight);
  for (std::uint32_t choice = row * mixing.used; choice < (row + 1) * mixing.used; ++choice) {
    const float* const result = mixing.result(choice);
    const float weight = mixing.choices[choice].weight;
    for (std::uint32_t i = 0; i < mixing.residual.width; ++i) out[i] += weight * result[i];
  }
}

}  // namespace ntx::detail
