// In which order a pass's rows advance recurrent states, and which slots those come from and go to.
#pragma once

#include <cstdint>

#include "ntx/core/host_device.hpp"

namespace ntx::detail {

inline constexpr std::uint32_t no_slot = ~0U;

/// Where a state lies. Logs are numbered on from the slots, and have histories as those do. For matrices, a log has
/// only what one step did to those of the state before it.
struct SavedState {
  static constexpr std::uint32_t most_logs = 255;  ///< In all.
  static constexpr std::uint32_t most_steps = 7;   ///< From a slot to a log.

  std::uint32_t slot = no_slot;  ///< Or log. None at position 0, where the state is zero.
  std::uint32_t base = slot;     ///< The slot that those steps start from.
  std::uint64_t logs = 0;        ///< Theirs, in a byte each, which registers can hold.

  /// `step` is at most `most_steps`.
  NTX_HOST_DEVICE bool has_log(std::uint32_t step) const { return logs >> 8 * step != 0; }
  /// Counts from the first log.
  NTX_HOST_DEVICE std::uint32_t log(std::uint32_t step) const { return (logs >> 8 * step) % 256 - 1; }
  void add_earlier_log(std::uint32_t log) { logs = logs << 8 | (log + 1); }
};

struct StateStep {
  std::uint32_t row = 0;
  std::uint32_t run = 0;
};

/// Consecutive steps of a run, which a GPU takes as one chunk.
struct StatePiece {
  static constexpr std::uint32_t most_steps = 32;

  std::uint32_t first_step = 0;
  std::uint32_t steps = 0;
  /// Gets the state after its last step. It may be a log if the state before that step is saved, and all runs are
  /// brief.
  std::uint32_t save = no_slot;
};

/// A path through the rows. A tree has one for each leaf, and each starts at the root. No run saves to a slot that
/// another reads, and only a run's last save may go to the slot that it came from.
struct StateRun {
  SavedState from;
  std::uint32_t position = 0;  ///< Of its first step.
  std::uint32_t first_step = 0;
  std::uint32_t first_new_step = 0;  ///< The rows before it get their results from another run.
  std::uint32_t first_piece = 0;
  std::uint32_t pieces = 0;

  NTX_HOST_DEVICE std::uint32_t position_of(std::uint32_t step) const { return position + step - first_step; }
};

struct Recurrence {
  /// Trees repeat rows, but no more than this.
  static constexpr std::uint64_t most_steps(std::uint64_t rows) { return rows + (rows < 128 ? 8 * rows : 1024); }

  /// A GPU takes runs of up to so many steps, as in decode and in checking a draft, in one launch.
  static constexpr std::uint32_t brief_steps = SavedState::most_steps + 1;

  const StateRun* runs = nullptr;
  const StatePiece* pieces = nullptr;  ///< With room for one at each step.
  const StateStep* steps = nullptr;
  std::uint32_t run_count = 0;
  std::uint32_t piece_count = 0;
  std::uint32_t step_count = 0;
  bool is_brief = false;    ///< No run has more than `brief_steps`.
  bool overwrites = false;  ///< A run of several steps saves to the slot that it came from.
};

}  // namespace ntx::detail
