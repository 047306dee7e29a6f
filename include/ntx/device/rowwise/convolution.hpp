// A causal convolution of each channel over a sequence's last inputs, which a recurrent state remembers.
#pragma once

#include "ntx/device/recurrence.hpp"
#include "ntx/device/rowwise/team.hpp"

namespace ntx::detail {

/// out (= or +=) SiLU(the taps' sum). The last tap is on the row itself. A HistoryUpdate must follow.
struct Convolution {
  static constexpr std::uint32_t taps = 4;
  /// A slot's history is a ring by position. It has one entry more than is read, so that a step can add its own input
  /// while others still read theirs.
  static constexpr std::uint32_t ring_length(std::uint32_t dilation) { return (taps - 1) * dilation + 1; }

  Recurrence recurrence;
  Activations in;
  const float* weights = nullptr;  ///< [channel][tap]
  std::uint32_t dilation = 1;
  float* histories = nullptr;  ///< [slot][ring][channel]
  Activations out;
  Store store = Store::replace;

  NTX_HOST_DEVICE std::uint32_t reach() const { return (taps - 1) * dilation; }
  NTX_HOST_DEVICE float* remembered(std::uint32_t slot, std::uint32_t position) const {
    return remembered(slot, position, reach() + 1);
  }
  /// For a caller that knows the ring's length as a constant.
  NTX_HOST_DEVICE float* remembered(std::uint32_t slot, std::uint32_t position, std::uint32_t ring) const {
    return histories + (std::size_t{slot} * ring + position % ring) * in.width;
  }
  /// The input `back` tokens before a step of the run. Null before the sequence's start.
  NTX_HOST_DEVICE const float* input(const StateRun& run, std::uint32_t step, std::uint32_t back) const {
    if (step - run.first_step >= back) return in.row(recurrence.steps[step - back].row);
    return run.position_of(step) >= back ? remembered(run.from.slot, run.position_of(step) - back) : nullptr;
  }

  struct Inputs {
    const float* at[taps];
  };
  NTX_HOST_DEVICE Inputs inputs(const StateRun& run, std::uint32_t step) const {
    Inputs all{};
    for (std::uint32_t tap = 0; tap < taps; ++tap) all.at[tap] = input(run, step, (taps - 1 - tap) * dilation);
    return all;
  }
  NTX_HOST_DEVICE float result(const Inputs& all, std::uint32_t channel) const {
    float sum = 0;
    for (std::uint32_t tap = 0; tap < taps; ++tap)
      sum += weights[channel * taps + tap] * (all.at[tap] != nullptr ? all.at[tap][channel] : 0);
    return sum * sigmoid(sum);
  }
  /// Leaves one channel's history after a piece in the piece's slot.
  NTX_HOST_DEVICE void save(const StateRun& run, const StatePiece& piece, std::uint32_t channel) const {
    const std::uint32_t step = piece.first_step + piece.steps - 1;
    const std::uint32_t position = run.position_of(step);
    const std::uint32_t missing = piece.save == run.from.slot ? step - run.first_step : position;
    for (std::uint32_t back = 0; back < reach() && back <= missing; ++back)
      remembered(piece.save, position - back)[channel] = input(run, step, back)[channel];
  }

  std::uint32_t rows() const { return recurrence.step_count; }
  std::uint32_t parts() const { return ColumnRange::parts_of(in.width); }

  template <class Team>
  NTX_HOST_DEVICE void run(Team& team, std::uint32_t step, std::uint32_t part) const {
    const StateRun own = recurrence.runs[recurrence.steps[step].run];
    if (step < own.first_new_step) return;
    const Inputs all = inputs(own, step);
    float* const to = out.row(recurrence.steps[step].row);
    const auto [first, end] = ColumnRange{part, in.width};
    team.fill(to + first, end - first, [&, first = first](std::uint32_t i) {
      return result(all, first + i) + (store == Store::add ? to[first + i] : 0);
    });
  }
};

/// Saves a convolution's histories, once all its steps have read theirs.
struct HistoryUpdate {
  Convolution convolution;

  std::uint32_t rows() const { return convolution.recurrence.run_count; }
  std::uint32_t parts() const { return convolution.parts(); }

  template <class Team>
  NTX_HOST_DEVICE void run(Team& team, std::uint32_t index, std::uint32_t part) const {
    const StateRun own = convolution.recurrence.runs[index];
    const auto [first, end] = ColumnRange{part, convolution.in.width};
    for (std::uint32_t at = own.first_piece; at < own.first_piece + own.pieces; ++at) {
      const StatePiece piece = convolution.recurrence.pieces[at];
      if (piece.save != no_slot) team.for_each(first, end, [&](std::uint32_t i) { convolution.save(own, piece, i); });
    }
  }
};

}  // namespace ntx::detail
