// A model's header, read and checked, and the plan for it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "ntx/gguf/reader.hpp"
#include "ntx/io/drive.hpp"
#include "ntx/model/architecture.hpp"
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
};

/// Speeds are measured for a model that overflows, since only its plan can depend on them, or else to predict.
enum class Measuring { if_needed, always };

struct ModelFile {
  std::vector<FormatKernels> formats;
  gguf::Header header;
  Description description;  ///< Points into `formats`.
  std::uint32_t drive_changes = 0;

  template <quant::Quant Quant, io::IoBackend Io>
  static ModelFile open(Io& io, const std::filesystem::path& path) {
    ModelFile file{
        bind_formats<FileFormats<Quant>>(), gguf::read_header(io, path, quant::layouts_of<FileFormats<Quant>>()), {}};
    file.description = describe_model(file.header, file.formats);
    // Reads into VRAM have no room to run far ahead.
    if (!io.writes_device_memory()) file.drive_changes = file.count_drive_changes(io);
    return file;
  }

  template <tier::TierPolicy Policy>
  Blueprint plan(const Policy& policy, const Hardware& hardware, const Options& options, Measuring measuring) const {
    if (options.context > description.shape.trained_context) {
      options.on_note(
          concat("the model was trained for ", description.shape.trained_context, " tokens, not ", options.context));
    }
    Planner planner{description,     {header.header_bytes, drive_changes},
                    hardware.device, hardware.cpu.info(),
                    options,         hardware.budgets};
    const tier::Speeds speeds = find_speeds(planner, hardware, options, measuring);
    tier::Plan plan = policy.plan(planner.tensors(), planner.budget(), speeds);
    Blueprint blueprint = std::move(planner).adopt(std::move(plan));
    blueprint.placement.files = header.files;
    blueprint.placement.speeds = speeds;
    return blueprint;
  }

 private:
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

  tier::Speeds find_speeds(const Planner& planner, const Hardware& hardware, const Options& options,
                           Measuring measuring) const {
    const tier::Speeds& given = options.speeds;
    const tier::Budget budget = planner.budget();
    const bool always = measuring == Measuring::always;
    const bool overflows = planner.matrix_bytes() > (budget.nearest == tier::Tier::vram ? budget.vram : budget.ram);
    const bool unknown = given.host == 0 || (hardware.gpu != nullptr && (given.gpu == 0 || given.link == 0));
    // A budget that was only described may be more than the machine has.
    const Budgets free = free_budgets(hardware.device);
    const std::uint64_t vram = std::min(planner.spare().vram, free.vram);
    const std::uint64_t ram = std::min(planner.spare().ram, free.ram);

    const SpeedFinder finder{description, header, options};
    tier::Speeds measured;
    if (ram > 0 && unknown && (always || overflows)) measured = finder.channels(hardware.gpu, hardware.cpu, vram, ram);
    // On the CPU, tier::Streaming reads from disk even what would fit.
    const bool reads =
        planner.matrix_bytes() > budget.vram + budget.ram || (always && budget.nearest == tier::Tier::ram);
    if (ram > 0 && given.disk == 0 && reads) measured.disk = finder.disk(ram);
    return tier::complete(given, tier::complete(measured, tier::typical_speeds));
  }
};

}  // namespace ntx::detail
