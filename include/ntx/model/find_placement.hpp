// Drives the stages of planning: chooses the batch, and measures the speeds that the plan depends on.
#pragma once

#include <algorithm>
#include <utility>

#include "ntx/model/check_options.hpp"
#include "ntx/model/free_memory.hpp"
#include "ntx/model/machine.hpp"
#include "ntx/model/model_file.hpp"
#include "ntx/model/needs_of.hpp"
#include "ntx/plan/settle.hpp"

namespace ntx::detail {

/// What a placement is made for.
struct Hardware {
  DeviceInfo device;
  Device* gpu = nullptr;  ///< Null if `device` is the CPU, or is only imagined.
  Device& cpu;
  Budgets budgets;
  Budgets draft{};  ///< The part of them that a draft model or an MTP block takes.
};

/// Speeds are measured for a model that overflows, since only its plan can depend on them, or else to predict.
enum class Measuring { never, if_needed, always };

/// The fields of a Placement that follow from the model and the options alone.
inline Placement outline_placement(const Description& model, const DeviceInfo& device, const Options& options,
                                   std::uint32_t most_batch) {
  const bool gpu = device.own_memory;
  const std::uint32_t context = context_of(options, model.shape);
  const std::uint32_t batch = std::min(most_batch, context);
  const std::uint32_t tree_rows = std::min(most_tree_rows(options.speculation, gpu), batch);
  const std::uint32_t shared_rows = !gpu || options.cpu_share == 0.0 ? 0
                                    : options.cpu_share              ? batch
                                                                     : std::min(batch, tier::Plan::most_shared_rows);
  const bool mtp = options.speculation.mtp == true;
  const std::uint32_t logit_rows = std::min(std::min(std::max(options.logit_rows, 1U), batch) + tree_rows - 1, batch);
  const Capacity capacity = add_state_capacity(model,
                                               {.context = context,
                                                .batch = batch,
                                                .shared_rows = shared_rows,
                                                .logit_rows = logit_rows,
                                                .ranked_rows = gpu ? tree_rows : 1,
                                                .cache_type = options.cache_type,
                                                .parallel = options.logit_rows,
                                                .hidden_rows = mtp || options.speculation.drafter ? logit_rows : 0,
                                                .mtp = mtp},
                                               options);
  std::uint32_t launches = 0;
  model.for_each_block([&](const Block& block) { launches += block.launches(); });
  return {.model = model.shape,
          .device = device.name,
          .context = context,
          .batch = batch,
          .cache_type = options.cache_type,
          .fixed_cpu_share = options.cpu_share,
          .tree_rows = tree_rows,
          .sequences = capacity.sequences,
          .checkpoints = capacity.slots - capacity.sequences,
          .table_bytes = model.has_ngrams() ? model.ngrams.weight.tensor.bytes() : 0,
          .mtp = mtp,
          .launches = launches,
          .capacity = capacity};
}

class PlacementSearch {
 public:
  /// `model` is the file's, or what is left of it without the `skipped` layers.
  PlacementSearch(const ModelFile& file, const Description& model, SkippedLayers skipped, const Hardware& hardware,
                  const Options& options, Measuring measuring)
      : file_{file},
        model_{model},
        skipped_{std::move(skipped)},
        hardware_{hardware},
        options_{options},
        measuring_{measuring} {}

  /// Throws a Shortfall if the budgets are too small.
  Placement with(const AnyPolicy& policy) const {
    if (options_.batch > 0) return finish(start(options_.batch), policy);
    const Start usual = start(usual_batch);
    // A dense model's arithmetic hides PCIe sooner, and none of its scratch is borrowed.
    const std::uint32_t largest = model_.routers.empty() ? 4096 : 8192;
    for (std::uint32_t batch = largest; batch > usual_batch; batch /= 2) {
      const Start larger = start(batch);
      if (!usual.room.gains_by(larger.room)) continue;
      try {
        return finish(larger, policy);
      } catch (const BudgetError&) {
        break;  // A refusal must name what the usual batch needs.
      }
    }
    return finish(usual, policy);
  }

 private:
  /// The stages that need neither speeds nor the policy.
  struct Start {
    Placement outline;
    Needs needs;
    Room room;
  };

  Start start(std::uint32_t batch) const {
    Placement outline = outline_placement(model_, hardware_.device, options_, batch);
    outline.skipped = skipped_;
    outline.files = file_.header.files;
    outline.fingerprint = file_.fingerprint;
    Needs needs = needs_of(model_, outline.capacity, hardware_.device, hardware_.cpu.info(), hardware_.budgets,
                           {file_.header.header_bytes, file_.backend_bytes + options_.callers_ram, hardware_.draft});
    needs.drive_changes = file_.drive_changes;
    if (options_.logit_rows == 0)
      needs.wanted_ram = std::uint64_t{Options::usual_parallel} * model_.shape.vocabulary * sizeof(float);
    Room room = room_for(needs);
    return {std::move(outline), std::move(needs), std::move(room)};
  }

  Placement finish(const Start& started, const AnyPolicy& policy) const {
    const auto& [outline, needs, room] = started;
    tier::Speeds measured = measure_channels(room);
    const auto speeds = [&] { return tier::complete(options_.speeds, tier::complete(measured, tier::typical_speeds)); };
    Answer answer = ask(policy, needs, room, speeds(), false);
    // Only its plan shows whether a policy uses the disk, whose reads need room and a measurement of their own.
    if (answer.uses_disk() || room.others.bytes.disk > 0) {
      const std::uint64_t ram = probe_room(room).ram;
      if (ram > 0 && options_.speeds.disk == 0 && measuring_ != Measuring::never)
        measured.disk = finder().disk(ram, *file_.backend);
      answer = ask(policy, needs, room, speeds(), answer.uses_disk());
    }
    return settle(outline, needs, room, std::move(answer));
  }

  SpeedFinder finder() const { return {model_, file_.header, options_}; }

  /// What the weights will take is free for now. A budget that was only described may be more than the machine has.
  Budgets probe_room(const Room& room) const {
    const Budgets free = free_budgets(hardware_.device);
    const auto unloaded = [&](const MemoryUse& memory, tier::Tier tier) {
      const std::uint64_t streamed = room.others.stream() ? room.others.bytes[tier] + memory.ring : 0;
      return left_after(memory.budget, memory.total() - streamed);
    };
    return {std::min(unloaded(room.vram, tier::Tier::vram), free.vram),
            std::min(unloaded(room.ram, tier::Tier::ram), free.ram)};
  }

  /// All but the disk. Nothing if they are given, or do not matter.
  tier::Speeds measure_channels(const Room& room) const {
    const tier::Speeds& given = options_.speeds;
    const bool unknown = given.host == 0 || (hardware_.gpu != nullptr && (given.gpu == 0 || given.link == 0));
    const bool wanted = measuring_ == Measuring::always || (measuring_ == Measuring::if_needed && room.overflows());
    const Budgets free = probe_room(room);
    if (free.ram == 0 || !unknown || !wanted) return {};
    tier::Speeds speeds = finder().channels(hardware_.gpu, hardware_.cpu, free.vram, free.ram);
    if (hardware_.gpu == nullptr || !hardware_.device.limits_pinning || !room.overflows()) return speeds;
    // The buffers of a pass are pinned first.
    if (const double limit = finder().pinnable(*hardware_.gpu, free.ram); limit > 0)
      speeds.pinnable = std::max(limit - static_cast<double>(room.ram.scratch + room.group.ring_within(free.ram)), 1.0);
    return speeds;
  }

  const ModelFile& file_;
  const Description& model_;
  SkippedLayers skipped_;
  const Hardware& hardware_;
  const Options& options_;
  Measuring measuring_;
};

}  // namespace ntx::detail
