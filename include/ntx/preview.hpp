// A placement, without loading.
#pragma once

#include <filesystem>
#include <memory>
#include <utility>

#include "ntx/calibrate/choose_layers.hpp"
#include "ntx/device/cuda/sizes.hpp"
#include "ntx/speculate/draft_file.hpp"

namespace ntx {

/// Plans as an Engine would, without loading. Budgets that are given stand, with a note, where the machine has less. If
/// the options describe a GPU and the machine has none, it plans for one like the RTX 4090. Layers are
/// chosen by the measurements that an engine kept, or else arbitrarily, with a note.
template <quant::Quant Quant, tier::TierPolicy Policy, io::IoBackend Io>
Placement preview(const std::filesystem::path& path, const Options& wanted, const Policy& policy, Io io) {
  const Options options = detail::checked(wanted);
  auto file = detail::ModelFile::open<Quant>(io, path);
  const auto found = detail::model_tokenizer(file.header.metadata, file.description.shape.vocabulary);
  const auto tokenizer = [&]() -> const Tokenizer& {
    return detail::required_tokenizer(found, file.header.files.front());
  };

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
  file.check(options);
  if (const std::filesystem::path& draft = options.speculation.draft_model; !draft.empty())
    hardware.draft =
        detail::DraftFile{Quant{}, draft, tokenizer(), detail::context_of(options, file.description.shape), hardware}
            .memory();
  SkippedLayers skipped;
  if (options.skip.enabled() || options.speculation.self) {
    detail::LayerStudy study{file.description, io, tokenizer(), options, nullptr};
    const detail::LayerChoice choice{study, file.description.shape, options};
    file.description = choice.apply(file.description);
    skipped = choice.skipped;
  }
  Placement placement = detail::Planning{file, hardware, options, detail::Measuring::always}.with(policy).placement;
  placement.skipped = std::move(skipped);
  return placement;
}

}  // namespace ntx
