#pragma once

#include "ntx/device/rowwise/team.hpp"

namespace ntx::detail {

/// residual = (residual + norm(branch)) * scale. With a second branch, `branch` first becomes the sum of the two, each
/// normed by weights of its own.
struct Joining {
  Activations residual;
  Activations branch;
  const float* weight = nullptr;
  float epsilon = 0;
  const float* scale = nullptr;  ///< One number. May be null.
  Activations second{};
  const float* first_weight = nullptr;
  const float* second_weight = nullptr;

  std::uint32_t rows() const { return residual.rows; }
  static std::uint32_t parts() { return 1; }

  template <class Team>
  NTX_HOST_DEVICE void run(Team& team, std::uint32_t row, std::uint32_t /*part*/) const {
    const std::uint32_t width = residual.width;
    float* const own = branch.row(row);
    if (second.data != nullptr) {
      const float* const other = second.row(row);
      const float own_factor = rms_factor(team, own, width, epsilon);
      const float other_factor = rms_factor(team, other, width, epsilon);
      team.fill(own, width, [&](std::uint32_t i) {
        return own[i] * own_factor * first_weight[i] + other[i] * other_factor * second_weight[i];
      });
    }
    const float factor = rms_factor(team, own, width, epsilon);
    const float overall = scale != nullptr ? *scale : 1;
    float* const out = residual.row(row);
    team.fill(out, width, [&](std::uint32_t i) { return (out[i] + own[i] * factor * weight[i]) * overall; });
  }
};

}  // namespace ntx::detail
