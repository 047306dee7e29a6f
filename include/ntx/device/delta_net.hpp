// The gated delta net (Yang et al., 2024): linear attention, whose memory is one matrix for each head.
#pragma once

#include "ntx/device/rowwise/convolution.hpp"

namespace ntx::detail {

struct DeltaShape {
  static constexpr std::uint32_t size_multiple = 32;
  static constexpr std::uint32_t largest_size = 256;
  static constexpr std::uint32_t gpu_size = 128;

  std::uint32_t key_heads = 0;
  std::uint32_t value_heads = 0;  ///< Head h has the query and the key of head h mod `key_heads`.
  std::uint32_t size = 0;         ///< Of every head.

  NTX_HOST_DEVICE std::uint32_t value_width() const { return value_heads * size; }
  /// All queries, all keys and all values.
  NTX_HOST_DEVICE std::uint32_t channels() const { return 2 * key_heads * size + value_width(); }
  NTX_HOST_DEVICE std::uint32_t query_channel(std::uint32_t head) const { return head % key_heads * size; }
  NTX_HOST_DEVICE std::uint32_t key_channel(std::uint32_t head) const { return (key_heads + head % key_heads) * size; }
  NTX_HOST_DEVICE std::uint32_t value_channel(std::uint32_t head) const { return (2 * key_heads + head) * size; }
  NTX_HOST_DEVICE std::size_t state_floats() const { return std::size_t{value_width()} * size; }
  /// A head's part of a log: the step's key, as much again for its value, and a few factors.
  NTX_HOST_DEVICE constexpr std::uint32_t log_floats() const { return 2 * size + 4; }
};

/// Convolves the channels, and scales queries and keys to length 1. With a head's state S, a step is then
///
///   S = decay * S;  S += beta * key * (value - Sᵀ key)ᵀ;  result = Sᵀ query / sqrt(size)
///
/// and the result is normed and gated.
struct DeltaNet {
  /// What a GPU notes of each step of each head, in floats.
  static constexpr std::uint32_t record_floats = 2 * StatePiece::most_steps + 4;

  DeltaShape shape;
  Convolution convolution;
  Activations gates;  ///< One for each value.
  Activations betas;  ///< Before their sigmoid. One for each value head, like the next three.
  Activations alphas;
  const float* alpha_bias = nullptr;
  const float* rates = nullptr;        ///< Negative.
  const float* norm_weight = nullptr;  ///< A head long.
  float epsilon = 0;
  bool silu_gate = true;    ///< Or else a sigmoid.
  float* states = nullptr;  ///< [slot][head], in the device's own order within a head.
  std::size_t slot_stride = 0;
  float* records = nullptr;  ///< [step][head][record_floats], on a GPU.
  std::uint32_t slots = 0;
  float* logs = nullptr;  ///< [log][head], in the device's own form.

  NTX_HOST_DEVICE float* state(std::uint32_t slot, std::uint32_t head) const {
    return states + slot * slot_stride + std::size_t{head} * shape.size * shape.size;
  }
  NTX_HOST_DEVICE bool is_log(std::uint32_t save) const { return save >= slots && save != no_slot; }
  /// `index` counts from the first log.
  NTX_HOST_DEVICE float* log(std::uint32_t index, std::uint32_t head) const {
    return logs + (std::size_t{index} * shape.value_heads + head) * shape.log_floats();
  }
  NTX_HOST_DEVICE float beta(std::uint32_t row, std::uint32_t head) const { return sigmoid(betas.row(row)[head]); }
  NTX_HOST_DEVICE float log_decay(std::uint32_t row, std::uint32_t head) const {
    const float alpha = alphas.row(row)[head] + alpha_bias[head];
    return rates[head] * (alpha > 20 ? alpha : log1pf(expf(alpha)));
  }
  NTX_HOST_DEVICE float gate(float value) const { return sigmoid(value) * (silu_gate ? value : 1); }
};

}  // namespace ntx::detail
