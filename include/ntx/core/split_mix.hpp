// Steele, Lea and Flood's SplitMix64.
#pragma once

#include <cstdint>

#include "ntx/core/host_device.hpp"
#include "ntx/core/util.hpp"

namespace ntx::util {

inline constexpr std::uint64_t split_mix_step = 0x9E3779B97F4A7C15U;

/// Output number `index` of the generator, started from `state`.
NTX_HOST_DEVICE constexpr std::uint64_t split_mix(std::uint64_t state, std::uint64_t index) {
  std::uint64_t value = state + (index + 1) * split_mix_step;
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9U;
  value = (value ^ value >> 27) * 0x94D049BB133111EBU;
  return value ^ value >> 31;
}

}  // namespace ntx::util
