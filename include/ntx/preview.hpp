// A placement, without loading.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "ntx/device/cuda/sizes.hpp"
#include "ntx/plan_model.hpp"

namespace ntx {

/// Plans as an Engine would, without loading. Budgets that are given stand, with a note, where the machine has less. If
/// the options describe a GPU and the machine has none, it plans for one like the RTX 4090. Layers are
/// chosen by the measurements that an engine kept, or else arbitrarily, with a note.
template <quant::Quant Quant, tier::TierPolicy Policy, io::IoBackend Io>
Placement preview(const std::filesystem::path& path, const Options& wanted, const Policy& policy, Io io) {
  const Options options = detail::checked(wanted);
  auto file = detail::ModelFile::open<Quant>(io, path);
  const auto found = detail::model_tokenizer(file.header.metadata, file.description.shape.vocabulary);

  const std::string obstacle = detail::gpu_obstacle(file.description);
  const bool described = (options.vram || options.speeds.link > 0 || options.speeds.gpu > 0) &&
                         options.device != DeviceChoice::cpu && obstacle.empty();
  std::unique_ptr<detail::Device> gpu;
  try {
    gpu = detail::select_gpu(described ? DeviceChoice::cuda : options.device, obstacle, options.on_note);
  } catch (const DeviceError& error) {
    if (!described) throw;
    options.on_note(detail::concat(error.what(), "; planning for the one that is described"));
  }
  const auto cpu = detail::make_cpu_device(options.threads);
  detail::Hardware hardware{gpu ? gpu->info() : cpu->info(), gpu.get(), *cpu, {}};
  hardware.budgets = detail::resolve_budgets(options, hardware.device, detail::Excess::kept);
  if (described && !gpu) {
    hardware.device = detail::cuda::describe_gpu("a GPU like the RTX 4090", 128 * 1536, 0);
    hardware.budgets.vram = options.vram.value_or(gib(24));
    hardware.budgets.all_free_vram = false;
  }
  const auto choose_layers = [&](const Tokenizer& tokenizer) {
    detail::LayerStudy study{file.description, io, tokenizer, options, nullptr};
    return detail::LayerChoice{study, file.description.shape, options};
  };
  std::optional<detail::DraftFile> draft;
  return detail::plan_model<Quant>(file, found, options, policy, hardware, detail::Measuring::always, draft,
                                   choose_layers)
      .placement;
}

}  // namespace ntx
