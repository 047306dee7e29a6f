#pragma once

#include "ntx/tier/plan.hpp"

namespace ntx::tier {

/// Everything where the device computes on it. A model that does not fit is refused rather than run slowly.
struct Resident {
  static Plan plan(std::span<const Tensor> tensors, const Budget& budget, const Speeds& /*speeds*/) {
    return place_all(tensors, budget.nearest);
  }
};

static_assert(TierPolicy<Resident>);

}  // namespace ntx::tier
