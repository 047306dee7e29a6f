// How many recurrent states and sliding windows a model gets room for, and what they take.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ntx/blocks/block.hpp"
#include "ntx/memory/hybrid_memory.hpp"
#include "ntx/model/options.hpp"

namespace ntx::detail {

inline std::uint64_t state_bytes(const Description& model, const Capacity& capacity) {
  std::uint64_t bytes = 0;
  model.for_each_block([&](const Block& block) {
    bytes += round_up(block.state_bytes(capacity), segment_alignment) + capacity.slots * block.state_matrix_bytes();
  });
  return bytes;
}

/// With room for so many states or windows, for the windows' keys and values of `rows` more, and for `logs`.
inline Capacity with_slots(const Description& model, Capacity capacity, std::uint32_t slots, std::uint32_t rows = 0,
                           std::uint32_t logs = 0) {
  const std::uint64_t window = model.kinds.window;
  capacity.slots = slots;
  capacity.logs = logs;
  capacity.window_cells = window > 0 ? std::min<std::uint64_t>(slots * window + rows, capacity.context) : 0;
  return capacity;
}

/// What so many sequences take, whatever their lengths.
inline std::uint64_t bytes_of_slots(const Description& model, const Capacity& capacity, std::uint32_t slots) {
  return state_bytes(model, with_slots(model, capacity, slots)) - state_bytes(model, with_slots(model, capacity, 0));
}

/// The budgets have no say: where checkpoints sit decides how a GPU rounds, and placement must not change results.
inline Capacity add_state_capacity(const Description& model, Capacity capacity, const Options& options) {
  constexpr std::uint64_t usual_checkpoint_bytes = mib(256);
  constexpr std::uint64_t most_usual_checkpoints = 16;
  if (!model.kinds.any()) return capacity;
  const bool recurrent = model.kinds.recurrent;
  capacity.sequences = std::max(options.sequences, 1U);
  const std::uint32_t checkpoints = options.checkpoints.value_or(std::clamp<std::uint64_t>(
      usual_checkpoint_bytes / bytes_of_slots(model, capacity, 1), recurrent ? 2 : 1, most_usual_checkpoints));
  capacity.guess_slots = recurrent && options.speculation.enabled() ? HybridMemory::slots_for_guesses : 0;
  // A pass reads the last one's logs while it writes its own. About a third of the sequences can guess at once.
  const std::uint32_t logs = capacity.guess_slots > 0 ? std::min(6 + 2 * capacity.sequences, SavedState::most_logs) : 0;
  return with_slots(model, capacity, capacity.sequences + checkpoints + capacity.guess_slots, capacity.batch, logs);
}

}  // namespace ntx::detail
