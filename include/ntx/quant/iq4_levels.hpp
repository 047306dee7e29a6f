// The sixteen levels that a nibble of IQ4_NL or IQ4_XS chooses from. They lie closer near zero, as weights do.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "ntx/core/host_device.hpp"

namespace ntx::detail {

// Eight to an integer, because device code cannot index a constant array and kernels want them in registers.
inline constexpr auto iq4_negative_levels =
    std::bit_cast<std::uint64_t>(std::array<std::int8_t, 8>{-127, -104, -83, -65, -49, -35, -22, -10});
inline constexpr auto iq4_positive_levels =
    std::bit_cast<std::uint64_t>(std::array<std::int8_t, 8>{1, 13, 25, 38, 53, 69, 89, 113});

NTX_HOST_DEVICE inline std::int8_t iq4_level(int nibble) {
  return static_cast<std::int8_t>((nibble < 8 ? iq4_negative_levels : iq4_positive_levels) >> (nibble % 8 * 8));
}

}  // namespace ntx::detail
