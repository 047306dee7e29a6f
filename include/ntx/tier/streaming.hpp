#pragma once

#include "ntx/tier/plan.hpp"

namespace ntx::tier {

/// No matrix where the device computes, which leaves that memory to others. A GPU streams from RAM as far as the
/// budget goes and then from disk; the CPU streams from disk.
struct Streaming {
  static Plan plan(std::span<const Tensor> tensors, const Budget& budget, const Speeds& /*speeds*/) {
    Plan plan = place_all(tensors, Tier::ram);
    spill(plan, tensors, Tier::ram, Tier::disk, budget.nearest == Tier::ram ? 0 : budget.ram);
    return plan;
  }
};

static_assert(TierPolicy<Streaming>);

}  // namespace ntx::tier
