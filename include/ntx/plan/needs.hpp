// The input of planning: what a model needs, in bytes.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "ntx/plan/placement.hpp"

namespace ntx::detail {

struct Budgets {
  std::uint64_t vram = 0;
  std::uint64_t ram = 0;
  bool all_free_vram = false;  ///< A larger budget would not help.
  bool all_free_ram = false;
};

/// What one expert takes of a cache. It is more in RAM, where it lies within its pages as in the file, so that it can
/// be read into place.
struct SlotSize {
  std::uint64_t vram = 0;
  std::uint64_t ram = 0;

  auto operator<=>(const SlotSize&) const = default;
};

/// The experts that one router chooses from.
struct BankNeeds {
  std::uint32_t layer = 0;
  std::vector<std::uint32_t> routers;  ///< Indices into the matrices: its own, and any shared expert's gate.
  std::uint32_t used = 0;              ///< By a token.
  SlotSize slot;
  std::vector<std::uint64_t> file_bytes;  ///< Of each expert.
};

struct Needs {
  tier::Tier nearest = tier::Tier::vram;
  Budgets budgets;
  MemoryUse vram;  ///< All but the matrices, the experts, the table and the rings.
  MemoryUse ram;

  std::vector<tier::Tensor> matrices;  ///< In the order of use.
  std::vector<BankNeeds> banks;
  std::optional<tier::Tensor> table;  ///< An embedding table that is not tied. It follows the matrices.
  std::uint64_t vector_bytes = 0;     ///< Norms and biases, at their size in the file.

  std::uint64_t idle_scratch = 0;  ///< What the expert cache can borrow of `vram` during a pass of the usual batch.
  std::uint64_t state_slot = 0;    ///< Likewise, of each slot for a recurrent state that is idle.
  std::uint64_t least_ring = 0;    ///< For the matrices.
  // What a range can take beyond its bytes: alignment, or the pages that enclose it in a mapping. The memory above has
  // that for one range of each matrix.
  std::uint64_t vram_padding = 0;
  std::uint64_t ram_padding = 0;
  std::uint32_t drive_changes = 0;         ///< How often a round of the layers goes from one drive to another.
  std::vector<std::uint32_t> draft_order;  ///< If the model drafts for itself: its layers, the most important first.
  bool keeps_output = false;               ///< Drafts read the output matrix out of turn, so it stays resident.

  /// What a batch would like of the RAM budget for its logits, beyond those in `ram`. Without it, a model that fills
  /// the budget could serve only one request in each pass.
  std::uint64_t wanted_ram = 0;

  bool gpu() const { return nearest == tier::Tier::vram; }
};

}  // namespace ntx::detail
