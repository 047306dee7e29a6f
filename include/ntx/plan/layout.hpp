// The part of a Placement that only loading reads.
#pragma once

#include <cstdint>
#include <vector>

#include "ntx/device/cache_type.hpp"
#include "ntx/tier/policy.hpp"

namespace ntx::detail {

/// What the memory for passes is sized by.
struct Capacity {
  std::uint32_t context = 0;
  std::uint32_t batch = 0;
  std::uint32_t shared_rows = 0;  ///< The largest batch that the CPU may have a share of.
  std::uint32_t logit_rows = 0;
  std::uint32_t ranked_rows = 1;  ///< How many rows' logits the device must have room to rank.
  CacheType cache_type = CacheType::f16;
  // These are 0 unless the model has recurrent layers or sliding windows.
  std::uint32_t sequences = 0;
  std::uint32_t slots = 0;  ///< States or windows that are kept: those of the sequences, and checkpoints.
  std::uint32_t window_cells = 0;
  std::uint32_t guess_slots = 0;  ///< Those of the slots that are there for speculation.
  std::uint32_t logs = 0;         ///< For the recurrent states after guesses.
  std::uint32_t parallel = 0;     ///< Options::logit_rows.
  std::uint32_t hidden_rows = 0;  ///< How many rows' hidden states are kept for a drafter.
  bool mtp = false;

  /// Of all but its matrices, a log has as much as a slot.
  std::uint32_t slots_and_logs() const { return slots + logs; }
};

/// The buffers that weights pass through on their way to the device.
struct RingSizes {
  std::uint64_t staging = 0;  ///< In RAM, for reads.
  std::uint64_t device = 0;   ///< In VRAM, for copies. Zero if nothing goes there during a pass.
};

/// Where an expert starts out: in neither, one or both.
struct ExpertHome {
  bool vram = false;
  bool ram = false;
};

struct WeightLayout {
  tier::Plan matrices;  ///< Of every matrix, an embedding table that is not tied included.
  RingSizes matrix_rings;
  std::vector<ExpertHome> experts;  ///< Bank by bank.
  RingSizes expert_rings;
  std::uint32_t parked_states = 0;  ///< So many recurrent states can wait in RAM, while experts have their VRAM.
};

}  // namespace ntx::detail
