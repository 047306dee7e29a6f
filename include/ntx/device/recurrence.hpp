// In which order a pass's rows advance recurrent states, and which slots those come from and go to.
#pragma once

#include <cstdint>

#include "ntx/core/host_device.hpp"

namespace ntx::detail {

inline constexpr std::uint32_t no_slot = ~0U;

struct StateStep {
  std::uint32_t row = 0;
  std::uint32_t run = 0;
};

/// Consecutive steps of a run, which a GPU takes as one chunk.
struct StatePiece {
  static constexpr std::uint32_t most_steps = 32;

  std::uint32_t first_step = 0;
  std::uint32_t steps = 0;
  std::uint32_t save = no_slot;  ///< Gets the state after its last step.
};

/// A path through the rows. A tree has one for each leaf, and each starts at the root. No run saves to a slot that
/// another reads, and only a run's last save may go to the slot that it came from.
struct StateRun {
  std::uint32_t from = no_slot;  ///< None at position 0, where the state is zero.
  std::uint32_t position = 0;    ///< Of its first step.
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
  static constexpr std::uint32_t brief_steps = 8;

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
