// Random numbers without state.
#pragma once

#include <cmath>
#include <cstdint>

#include "ntx/core/split_mix.hpp"
#include "ntx/core/token.hpp"

namespace ntx::detail {

/// The random numbers of one position in a sequence. Each is a pure function of seed, position and index, so it does
/// not matter what was drawn before, or in which order positions are sampled.
class CounterRandom {
 public:
  constexpr CounterRandom(std::uint64_t seed, std::uint64_t position) : key_{split_mix(split_mix(seed, 0), position)} {}

  NTX_HOST_DEVICE constexpr std::uint64_t bits(std::uint64_t index) const { return split_mix(key_, index); }

  /// Maps bits to a number strictly between 0 and 1, keeping their order.
  NTX_HOST_DEVICE static constexpr double uniform(std::uint64_t bits) {
    return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
  }
  NTX_HOST_DEVICE static double gumbel(std::uint64_t bits) { return -log(-log(uniform(bits))); }

 private:
  std::uint64_t key_;
};

/// What to add to a drafter's logits, so that they rank as the draw at some position is likely to.
struct DrawNoise {
  CounterRandom random{0, 0};
  double weight = 0;

  NTX_HOST_DEVICE float of(Token token) const {
    return weight == 0
               ? 0
               : static_cast<float>(weight * CounterRandom::gumbel(random.bits(static_cast<std::uint64_t>(token))));
  }
};

}  // namespace ntx::detail
