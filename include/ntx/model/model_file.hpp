// A model's header, read and checked, and the plan for it.
#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "ntx/gguf/reader.hpp"
#include "ntx/io/drive.hpp"
#include "ntx/model/describe.hpp"
#include "ntx/model/left_out_formats.hpp"
#include "ntx/model/machine.hpp"
#include "ntx/model/planner.hpp"
#include "ntx/quant/sets.hpp"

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

struct ModelFile {
  std::vector<FormatKernels> formats;
  gguf::Header header;
  Description description;  ///< Points into `formats`.
  std::uint32_t drive_changes = 0;
  std::uint64_t backend_bytes = 0;
  BackendDrives backend_drives{};  ///< Points to the backend.

  template <quant::Quant Quant, io::IoBackend Io>
  static ModelFile open(Io& io, const std::filesystem::path& path) {
    ModelFile file{
        bind_formats<FileFormats<Quant>>(), gguf::read_header(io, path, quant::layouts_of<FileFormats<Quant>>()), {}};
    if constexpr (std::same_as<Quant, DefaultQuant> && !left_out_formats.empty()) refuse_left_out_formats(file.header);
    file.description = describe_model(file.header, file.formats);
    // Reads into VRAM have no room to run far ahead, and those of experts cannot.
    if (!io.writes_device_memory() && file.description.shape.experts == 0)
      file.drive_changes = file.count_drive_changes(io);
    file.backend_bytes = io::ram_bytes(io);
    if (io::reads_paths(io)) return file;
    file.backend_drives = {
        [&io, paths = file.header.files](io::FileId id) { return drive_of(io, id, paths[id]); },
        [&io](const DiskProbe& probe, std::span<const Extent> extents) { return probe.measure_through(io, extents); }};
    return file;
  }

  /// Refuses what this model cannot do under any budget. Call it before anything is measured.
  void check(const Options& options) const {
    if (options.speculation.self && description.shape.experts > 0)
      throw UsageError{"a mixture of experts cannot draft for itself, since no layer of it stays resident"};
    if (const std::uint32_t window = description.attention_window; window > 0 && options.context > window) {
      throw UsageError{concat("the model attends within a sliding window of ", window,
                              " tokens, which is not supported; the context can be at most that, not ",
                              options.context)};
    }
  }

  template <tier::TierPolicy Policy>
  Blueprint plan(const Policy& policy, const Hardware& hardware, const Options& options, Measuring measuring) const {
    if (options.context > description.shape.trained_context) {
      options.on_note(
          concat("the model was trained for ", description.shape.trained_context, " tokens, not ", options.context));
    }
    if (!hardware.device.own_memory && options.cpu_share)
      options.on_note("the CPU's share means nothing without a GPU: the CPU does all the work");
    if (options.batch > 0) return plan_batch(options.batch, policy, hardware, options, measuring);
    const Planner usual = planner_for(usual_batch, hardware, options);
    for (std::uint32_t batch = largest_default_batch; batch > usual_batch; batch /= 2) {
      if (!usual.gains_by(planner_for(batch, hardware, options))) continue;
      try {
        return plan_batch(batch, policy, hardware, options, measuring);
      } catch (const BudgetError&) {
        break;  // A refusal must name what the usual batch needs.
      }
    }
    return plan_batch(usual_batch, policy, hardware, options, measuring);
  }

 private:
  static constexpr std::uint32_t largest_default_batch = 4096;

  Planner planner_for(std::uint32_t batch, const Hardware& hardware, const Options& options) const {
    return {description,     {header.header_bytes, drive_changes, backend_bytes},
            hardware.device, hardware.cpu.info(),
            options,         hardware.budgets,
            batch,           hardware.draft};
  }

  template <tier::TierPolicy Policy>
  Blueprint plan_batch(std::uint32_t batch, const Policy& policy, const Hardware& hardware, const Options& options,
                       Measuring measuring) const {
    Planner planner = planner_for(batch, hardware, options);
    tier::Speeds measured = measure_channels(planner, hardware, options, measuring);
    const auto speeds = [&] { return tier::complete(options.speeds, tier::complete(measured, tier::typical_speeds)); };
    tier::Plan plan = planner.ask(policy, speeds());
    // Only its plan shows whether a policy uses the disk, whose reads need room and a measurement of their own.
    if (std::ranges::any_of(plan.ranges, [](const auto& r) { return r.tier == tier::Tier::disk && r.rows > 0; })) {
      planner.expect_disk_tier();
      const std::uint64_t ram = probe_room(planner, hardware).ram;
      if (ram > 0 && options.speeds.disk == 0)
        measured.disk = SpeedFinder{description, header, options}.disk(ram, backend_drives);
      plan = planner.ask(policy, speeds());
    }
    Blueprint blueprint = std::move(planner).adopt(std::move(plan));
    blueprint.mixture.rule = AnyCacheRule::of(tier::cache_rule_of(policy));
    blueprint.placement.files = header.files;
    blueprint.placement.speeds = speeds();
    return blueprint;
  }

  /// None if any drive is unknown: it may be the same as another.
  template <io::IoBackend Io>
  std::uint32_t count_drive_changes(const Io& io) const {
    std::vector<std::string> drives;
    for (io::FileId file = 0; file < header.files.size(); ++file) {
      if (drives.emplace_back(drive_of(io, file, header.files[file])).empty()) return 0;
    }
    const auto drive = [&](std::size_t layer) {
      return drives[description.matrices[description.layers[layer % description.layers.size()].up.matrix].tensor.file];
    };
    std::uint32_t changes = 0;
    for (std::size_t layer = 0; layer < description.layers.size(); ++layer) changes += drive(layer) != drive(layer + 1);
    return changes;
  }

  /// A budget that was only described may be more than the machine has.
  static Budgets probe_room(const Planner& planner, const Hardware& hardware) {
    const Budgets free = free_budgets(hardware.device);
    return {std::min(planner.spare().vram, free.vram), std::min(planner.spare().ram, free.ram)};
  }

  /// All but the disk. Nothing if they are given, or do not matter.
  tier::Speeds measure_channels(const Planner& planner, const Hardware& hardware, const Options& options,
                                Measuring measuring) const {
    const tier::Speeds& given = options.speeds;
    const tier::Budget budget = planner.budget();
    const bool overflows = planner.matrix_bytes() > (budget.nearest == tier::Tier::vram ? budget.vram : budget.ram);
    const bool unknown = given.host == 0 || (hardware.gpu != nullptr && (given.gpu == 0 || given.link == 0));
    const Budgets room = probe_room(planner, hardware);
    if (room.ram == 0 || !unknown || (measuring == Measuring::if_needed && !overflows)) return {};
    return SpeedFinder{description, header, options}.channels(hardware.gpu, hardware.cpu, room.vram, room.ram);
  }
};

}  // namespace ntx::detail
