// Random numbers without state.
#pragma once

#include <cstdint>

#include "ntx/core/split_mix.hpp"

namespace ntx::detail {

/// The random numbers of one position in a sequence. Each is a pure function of seed, position and index, so it does
/// not matter what was drawn before, or in which order positions are sampled.
class CounterRandom {
 public:
  constexpr CounterRandom(std::uint64_t seed, std::uint64_t position) : key_{split_mix(split_mix(seed, 0), position)} {}

  constexpr std::uint64_t bits(std::uint64_t index) const { return split_mix(key_, index); }

  /// Maps bits to a number strictly between 0 and 1, keeping their order.
  static constexpr double uniform(std::uint64_t bits) { return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52; }

 private:
  std::uint64_t key_;
};

}  // namespace ntx::detail
