// Random numbers without state.
#pragma once

#include <cstdint>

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
  /// Output number `index` of Steele, Lea and Flood's SplitMix64, started from `state`.
  static constexpr std::uint64_t split_mix(std::uint64_t state, std::uint64_t index) {
    std::uint64_t value = state + (index + 1) * 0x9E3779B97F4A7C15U;
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9U;
    value = (value ^ value >> 27) * 0x94D049BB133111EBU;
    return value ^ value >> 31;
  }

  std::uint64_t key_;
};

}  // namespace ntx::detail
