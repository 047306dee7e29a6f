#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "instruction_set.hpp"
#include "ntx/core/thread_pool.hpp"
#include "ntx/device/shortlisting.hpp"

namespace ntx::detail::cpu {

/// InstructionSet::nearest_member, which each set compiles with its own way of counting bits.
[[gnu::always_inline]] inline std::uint32_t find_nearest_member(const Shortlisting& op, const BitPlanes* rounded,
                                                                std::uint32_t group) {
  using Halves = std::array<std::uint64_t, 2>;
  std::array<std::uint32_t, Signs::members> distances{};
  for (std::uint32_t chunk = 0; chunk < op.signs.chunks; ++chunk) {
    const auto planes = std::bit_cast<std::array<Halves, BitPlanes::count>>(rounded[chunk]);
    const ColumnBits* signs = &op.signs.at(group, chunk, 0);
    for (std::uint32_t& distance : distances) {
      const auto [low, high] = std::bit_cast<Halves>(*signs++);
#pragma GCC unroll 4
      for (std::uint32_t plane = 0; plane < BitPlanes::count; ++plane)
        distance += (__builtin_popcountll(low ^ planes[plane][0]) + __builtin_popcountll(high ^ planes[plane][1]))
                    << plane;
    }
  }
  std::uint32_t members = Signs::members;
  while (op.signs.row_of(group, members - 1) >= op.end) --members;
  return static_cast<std::uint32_t>(std::min_element(distances.begin(), distances.begin() + members) -
                                    distances.begin());
}

void shortlist(const InstructionSet& set, ThreadPool& pool, const Shortlisting& op);

}  // namespace ntx::detail::cpu
