// A model's final hidden states, on their way to a drafter.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ntx/device/rowwise/team.hpp"

namespace ntx::detail {

/// Where a row finds the hidden state of the token before it, and where its own is kept.
struct HiddenLink {
  static constexpr std::uint32_t none = ~0U;
  static constexpr std::uint32_t in_pass = 1U << 31;  ///< Marks a row of the pass. Other numbers are entries.

  std::uint32_t previous = none;
  std::uint32_t entries[2]{none, none};
};

/// A row's hidden state is its residual, normed if there are weights.
struct HiddenRows {
  Activations residual;
  const float* weight = nullptr;
  float epsilon = 0;
  const HiddenLink* links = nullptr;  ///< [row]
  float* store = nullptr;             ///< [entry][residual.width]

  NTX_HOST_DEVICE float* entry(std::uint32_t index) const { return store + std::size_t{index} * residual.width; }
};

struct KeepHidden {
  HiddenRows hidden;

  std::uint32_t rows() const { return hidden.residual.rows; }
  static std::uint32_t parts() { return 2; }

  template <class Team>
  NTX_HOST_DEVICE void run(Team& team, std::uint32_t row, std::uint32_t part) const {
    const std::uint32_t entry = hidden.links[row].entries[part];
    if (entry == HiddenLink::none) return;
    const std::uint32_t width = hidden.residual.width;
    const float* const from = hidden.residual.row(row);
    const float* const weight = hidden.weight;
    const float factor = weight != nullptr ? rms_factor(team, from, width, hidden.epsilon) : 1;
    float* const to = hidden.entry(entry);
    team.for_each(0, width,
                  [&](std::uint32_t i) { to[i] = weight != nullptr ? from[i] * factor * weight[i] : from[i]; });
  }
};

/// An MTP block's input, with a row for each stream: the token's embedding and then the hidden state before it, each
/// normed. Before the first token that state is zero.
struct JoinHidden {
  HiddenRows hidden;
  std::uint32_t first_row = 0;  ///< Of the pass.
  Activations embeddings;
  const float* embedding_weight = nullptr;
  const float* hidden_weight = nullptr;
  float epsilon = 0;
  Activations out;

  std::uint32_t rows() const { return embeddings.rows; }
  NTX_HOST_DEVICE std::uint32_t streams() const { return hidden.residual.width / embeddings.width; }
  std::uint32_t parts() const { return 2 * streams(); }

  template <class Team>
  NTX_HOST_DEVICE void run(Team& team, std::uint32_t row, std::uint32_t part) const {
    const std::uint32_t width = embeddings.width;
    const std::uint32_t stream = part / 2;
    float* const to = out.row(row * streams() + stream);
    if (part % 2 == 0) {
      const float* const embedding = embeddings.row(row);
      const float factor = rms_factor(team, embedding, width, epsilon);
      return team.for_each(0, width, [&](std::uint32_t i) { to[i] = embedding[i] * factor * embedding_weight[i]; });
    }

    const std::uint32_t previous = hidden.links[first_row + row].previous;
    if (previous == HiddenLink::none) return team.for_each(width, 2 * width, [&](std::uint32_t i) { to[i] = 0; });
    const bool in_pass = previous >= HiddenLink::in_pass;
    const float* const from = in_pass ? hidden.residual.row(previous - HiddenLink::in_pass) : hidden.entry(previous);
    const float* const weight = in_pass ? hidden.weight : nullptr;
    const float final_factor = weight != nullptr ? rms_factor(team, from, hidden.residual.width, hidden.epsilon) : 1;
    const std::uint32_t first = stream * width;
    float* const state = to + width;
    team.for_each(0, width, [&](std::uint32_t i) {
      state[i] = weight != nullptr ? from[first + i] * final_factor * weight[first + i] : from[first + i];
    });
    const float factor = rms_factor(team, state, width, epsilon);
    team.for_each(0, width, [&](std::uint32_t i) { state[i] *= factor * hidden_weight[first + i]; });
  }
};

}  // namespace ntx::detail
