#pragma once

#include <concepts>
#include <variant>

#include "ntx/tier/adaptive.hpp"
#include "ntx/tier/resident.hpp"
#include "ntx/tier/streaming.hpp"

namespace ntx::tier {

/// A stock policy, chosen at run time: Adaptive unless it is given another.
class Auto {
 public:
  using Choice = std::variant<Adaptive, Resident, Streaming>;

  Auto() = default;
  template <std::convertible_to<Choice> Policy>
  Auto(Policy policy) : choice_{policy} {}

  Plan plan(std::span<const Tensor> tensors, const Budget& budget, const Speeds& speeds) const {
    return std::visit([&](const auto& policy) { return policy.plan(tensors, budget, speeds); }, choice_);
  }

 private:
  Choice choice_;
};

static_assert(TierPolicy<Auto>);

}  // namespace ntx::tier
