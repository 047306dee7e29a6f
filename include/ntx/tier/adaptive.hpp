#pragma once

#include "ntx/tier/cost.hpp"

namespace ntx::tier {

/// Fills VRAM, then RAM, and leaves the rest on disk, with each overflow spread evenly over the model's depth. The CPU
/// takes the share of the RAM tier that makes a pass shortest.
struct Adaptive {
  static Plan plan(std::span<const Tensor> tensors, const Budget& budget, const Speeds& speeds) {
    Plan plan = place_all(tensors, Tier::vram);
    spill(plan, tensors, Tier::vram, Tier::ram, budget.vram);
    spill(plan, tensors, Tier::ram, Tier::disk, budget.ram);
    balance(plan, tensors, budget.nearest, speeds);
    return plan;
  }
};

static_assert(TierPolicy<Adaptive>);

}  // namespace ntx::tier
