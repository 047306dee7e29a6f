// Operations that cost little beside a matmul are written once, for both devices.
//
// Each has rows() * parts() tasks, and run() does one with a team: a thread of the CPU, or a block of the GPU. A team
// has
//
//   for_each(first, end, f)   calls f(i) for each i, on any member
//   fill(to, count, f)        sets each to[i] to f(i), which of `to` reads only that. Several loads can be in flight
//   sum(count, f)             the sum of f(i), for every member. An i goes to the same member as in the two above
//   count_bytes(count, f)     how often f(i) gives each value below 256, for every member, until the next call
//   before(number)            the sum of the numbers that the members of lower rank() give
//   sync()                    shows every member what the others have written
#pragma once

#include <cmath>
#include <cstdint>

#include "ntx/device/operations.hpp"

namespace ntx::detail {

/// What a task takes of a row whose columns do not depend on each other.
struct ColumnRange {
  static constexpr std::uint32_t most = 1024;
  static std::uint32_t parts_of(std::uint32_t width) { return (width + most - 1) / most; }

  NTX_HOST_DEVICE ColumnRange(std::uint32_t part, std::uint32_t width)
      : first{part * most}, end{first + most < width ? first + most : width} {}

  std::uint32_t first;
  std::uint32_t end;
};

NTX_HOST_DEVICE inline float sigmoid(float value) { return 1 / (1 + expf(-value)); }

/// What an RMS norm multiplies by, besides its weights.
template <class Team>
NTX_HOST_DEVICE float rms_factor(Team& team, const float* values, std::uint32_t count, float epsilon) {
  const float squares = team.sum(count, [&](std::uint32_t i) { return values[i] * values[i]; });
  return 1 / sqrtf(squares / static_cast<float>(count) + epsilon);
}

}  // namespace ntx::detail
