// Finds a model's plan for a machine: chooses the batch, and measures the speeds that the plan depends on.
#pragma once

#include <algorithm>
#include <utility>

#include "ntx/model/model_file.hpp"
#include "ntx/model/planner.hpp"

namespace ntx::detail {

/// What a plan is made for.
struct Hardware {
  DeviceInfo device;
  Device* gpu = nullptr;  ///< Null if `device` is the CPU, or is only imagined.
  Device& cpu;
  Budgets budgets;
  Budgets draft{};  ///< The part of them that a draft model takes.
};

/// Speeds are measured for a model that overflows, since only its plan can depend on them, or else to predict.
enum class Measuring { if_needed, always };

class Planning {
 public:
  Planning(const ModelFile& file, const Hardware& hardware, const Options& options, Measuring measuring)
      : file_{file}, hardware_{hardware}, options_{options}, measuring_{measuring} {}

  template <tier::TierPolicy Policy>
  Blueprint with(const Policy& policy) const {
    if (const std::uint32_t trained = file_.description.shape.trained_context; options_.context > trained)
      options_.on_note(concat("the model was trained for ", trained, " tokens, not ", options_.context));
    if (!hardware_.device.own_memory && options_.cpu_share)
      options_.on_note("the CPU's share means nothing without a GPU: the CPU does all the work");
    if (options_.batch > 0) return plan_batch(options_.batch, policy);
    const Planner usual = planner_for(usual_batch);
    for (std::uint32_t batch = largest_default_batch; batch > usual_batch; batch /= 2) {
      if (!usual.gains_by(planner_for(batch))) continue;
      try {
        return plan_batch(batch, policy);
      } catch (const BudgetError&) {
        break;  // A refusal must name what the usual batch needs.
      }
    }
    return plan_batch(usual_batch, policy);
  }

 private:
  static constexpr std::uint32_t largest_default_batch = 4096;

  Planner planner_for(std::uint32_t batch) const {
    const Storage storage{file_.header.header_bytes, file_.drive_changes, file_.backend_bytes};
    return {file_.description, storage, hardware_.device, hardware_.cpu.info(), options_,
            hardware_.budgets, batch,   hardware_.draft};
  }
  SpeedFinder finder() const { return {file_.description, file_.header, options_}; }

  template <tier::TierPolicy Policy>
  Blueprint plan_batch(std::uint32_t batch, const Policy& policy) const {
    Planner planner = planner_for(batch);
    tier::Speeds measured = measure_channels(planner);
    const auto speeds = [&] { return tier::complete(options_.speeds, tier::complete(measured, tier::typical_speeds)); };
    tier::Plan plan = planner.ask(policy, speeds());
    // Only its plan shows whether a policy uses the disk, whose reads need room and a measurement of their own.
    if (std::ranges::any_of(plan.ranges, [](const auto& r) { return r.tier == tier::Tier::disk && r.rows > 0; })) {
      planner.expect_disk_tier();
      const std::uint64_t ram = probe_room(planner).ram;
      if (ram > 0 && options_.speeds.disk == 0) measured.disk = finder().disk(ram, file_.backend_drives);
      plan = planner.ask(policy, speeds());
    }
    Blueprint blueprint = std::move(planner).adopt(std::move(plan));
    blueprint.mixture.rule = AnyCacheRule::of(tier::cache_rule_of(policy));
    blueprint.placement.files = file_.header.files;
    blueprint.placement.speeds = speeds();
    return blueprint;
  }

  /// A budget that was only described may be more than the machine has.
  Budgets probe_room(const Planner& planner) const {
    const Budgets free = free_budgets(hardware_.device);
    return {std::min(planner.spare().vram, free.vram), std::min(planner.spare().ram, free.ram)};
  }

  /// All but the disk. Nothing if they are given, or do not matter.
  tier::Speeds measure_channels(const Planner& planner) const {
    const tier::Speeds& given = options_.speeds;
    const tier::Budget budget = planner.budget();
    const bool overflows = planner.matrix_bytes() > (budget.nearest == tier::Tier::vram ? budget.vram : budget.ram);
    const bool unknown = given.host == 0 || (hardware_.gpu != nullptr && (given.gpu == 0 || given.link == 0));
    const Budgets room = probe_room(planner);
    if (room.ram == 0 || !unknown || (measuring_ == Measuring::if_needed && !overflows)) return {};
    return finder().channels(hardware_.gpu, hardware_.cpu, room.vram, room.ram);
  }

  const ModelFile& file_;
  const Hardware& hardware_;
  const Options& options_;
  Measuring measuring_;
};

}  // namespace ntx::detail
