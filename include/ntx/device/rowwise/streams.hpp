// A residual of several streams (hyper-connections), which lie side by side in each row.
#pragma once

#include "ntx/device/rowwise/team.hpp"

namespace ntx::detail {

/// Each stream gains the branch times 2 * sigmoid(its logit).
struct StreamInjection {
  Activations residual;
  Activations branch;
  Activations logits;  ///< One for each stream.

  std::uint32_t rows() const { return residual.rows; }
  std::uint32_t parts() const { return logits.width; }

  template <class Team>
  NTX_HOST_DEVICE void run(Team& team, std::uint32_t row, std::uint32_t stream) const {
    const float weight = 2 * sigmoid(logits.row(row)[stream]);
    float* const out = residual.row(row) + stream * branch.width;
    team.fill(out, branch.width, [&](std::uint32_t i) { return out[i] + weight * branch.row(row)[i]; });
  }
};

/// Norms each stream by itself, with its own slice of the weights.
struct StreamNorm {
  Activations residual;
  std::uint32_t streams = 0;
  const float* weight = nullptr;
  float epsilon = 0;
  Activations out;
  StreamInjection before{};  ///< If it has a branch, it is done first, which spares a GPU a launch.

  std::uint32_t rows() const { return residual.rows; }
  std::uint32_t parts() const { return streams; }

  template <class Team>
  NTX_HOST_DEVICE void run(Team& team, std::uint32_t row, std::uint32_t stream) const {
    if (before.branch.data != nullptr) before.run(team, row, stream);
    const std::uint32_t width = residual.width / streams;
    const std::uint32_t first = stream * width;
    const float* const in = residual.row(row) + first;
    float* const to = out.row(row) + first;
    const float factor = rms_factor(team, in, width, epsilon);
    team.fill(to, width, [&](std::uint32_t i) { return in[i] * factor * weight[first + i]; });
  }
};

/// out = the mean over the streams of normed * sigmoid(gates)
struct StreamMean {
  Activations normed;
  Activations gates;
  Activations out;

  std::uint32_t rows() const { return out.rows; }
  std::uint32_t parts() const { return ColumnRange::parts_of(out.width); }

  template <class Team>
  NTX_HOST_DEVICE void run(Team& team, std::uint32_t row, std::uint32_t part) const {
    const float share = static_cast<float>(out.width) / static_cast<float>(normed.width);
    const auto [first, end] = ColumnRange{part, out.width};
    team.for_each(first, end, [&](std::uint32_t i) {
      float sum = 0;
      // The usual four streams are loaded at once.
      for (std::uint32_t start = i; start < normed.width; start += 4 * out.width) {
        float values[4], logits[4];
        for (std::uint32_t n = 0, at = start; n < 4; ++n, at += out.width) {
          values[n] = at < normed.width ? normed.row(row)[at] : 0;
          logits[n] = at < normed.width ? gates.row(row)[at] : 0;
        }
        for (std::uint32_t n = 0; n < 4; ++n) sum += values[n] * sigmoid(logits[n]);
      }
      out.row(row)[i] = sum * share;
    });
  }
};

/// Each stream gains the value, gated by how well it matches its key. The key is replaced by that gain, normed.
struct StreamLookup {
  Activations residual;
  Activations keys;
  Activations value;
  const float* scale = nullptr;  ///< One number, by which keys and value are multiplied first. May be null.
  const float* key_weight = nullptr;
  const float* query_weight = nullptr;
  const float* gain_weight = nullptr;
  float epsilon = 0;

  std::uint32_t rows() const { return residual.rows; }
  std::uint32_t parts() const { return residual.width / value.width; }

  template <class Team>
  NTX_HOST_DEVICE void run(Team& team, std::uint32_t row, std::uint32_t stream) const {
    constexpr float least_match = 1e-6F;
    const std::uint32_t width = value.width;
    const std::uint32_t first = stream * width;
    float* const query = residual.row(row) + first;
    float* const key = keys.row(row) + first;
    const float factor = scale != nullptr ? *scale : 1;
    team.for_each(0, width, [&](std::uint32_t i) { key[i] *= factor; });
    const float dot = team.sum(
        width, [&](std::uint32_t i) { return key[i] * key_weight[first + i] * query[i] * query_weight[first + i]; });
    const float match = dot * rms_factor(team, key, width, epsilon) * rms_factor(team, query, width, epsilon) /
                        sqrtf(static_cast<float>(width));
    const float root =
        match == 0 ? 0 : copysignf(sqrtf(fabsf(match) < least_match ? least_match : fabsf(match)), match);
    const float gate = sigmoid(root) * factor;
    team.for_each(0, width, [&](std::uint32_t i) { query[i] += key[i] = gate * value.row(row)[i]; });
    const float norm = rms_factor(team, key, width, epsilon);
    team.for_each(0, width, [&](std::uint32_t i) { key[i] *= norm * gain_weight[first + i]; });
  }
};

}  // namespace ntx::detail
