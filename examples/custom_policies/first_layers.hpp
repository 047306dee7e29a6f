// A TierPolicy of one's own.
#pragma once

#include <ntx/tier/policy.hpp>

/// Keeps the first layers where the device computes, and reads the others from disk in every pass. The engine refuses
/// the plan if they exceed the budget.
struct FirstLayers {
  std::uint32_t count = 0;

  ntx::tier::Plan plan(std::span<const ntx::tier::Tensor> tensors, const ntx::tier::Budget& budget,
                       const ntx::tier::Speeds& /*speeds*/) const {
    ntx::tier::Plan plan;
    for (std::uint32_t index = 0; index < tensors.size(); ++index) {
      const ntx::tier::Tier tier = tensors[index].layer < count ? budget.nearest : ntx::tier::Tier::disk;
      plan.ranges.push_back({.tensor = index, .rows = tensors[index].rows, .tier = tier});
    }
    return plan;
  }
};

static_assert(ntx::tier::TierPolicy<FirstLayers>);
