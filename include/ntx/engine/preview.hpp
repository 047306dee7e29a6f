// Places a model as an engine would, without loading it.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "ntx/device/cuda/sizes.hpp"
#include "ntx/engine/choose_mtp.hpp"
#include "ntx/engine/select_gpu.hpp"

namespace ntx::detail {

/// `options` have been checked.
inline Placement place_without_loading(const std::filesystem::path& path, const Options& options, Policies policies) {
  Setup setup{path, std::move(policies)};
  read_text_keys(setup, options);
  const std::string obstacle = gpu_obstacle(setup.file.description);
  const bool described = (options.vram || options.speeds.link > 0 || options.speeds.gpu > 0) &&
                         options.device != DeviceChoice::cpu && obstacle.empty();
  std::unique_ptr<Device> gpu;
  try {
    gpu = select_gpu(described ? DeviceChoice::cuda : options.device, options, obstacle);
  } catch (const DeviceError& error) {
    if (!described) throw;
    options.on_note(concat(error.what(), "; planning for the one that is described"));
  }
  const auto cpu = open_cpu(setup, options);
  Hardware hardware{gpu ? gpu->info() : cpu->info(), gpu.get(), *cpu, {}};
  hardware.budgets = resolve_budgets(options, hardware.device, Excess::kept);
  if (described && !gpu) {
    const std::uint64_t stack_bytes = options.shrink_cuda_stacks ? cuda::small_stack_bytes : cuda::usual_stack_bytes;
    hardware.device = cuda::describe_gpu("a GPU like the RTX 4090", 128 * 1536, stack_bytes, 0);
    hardware.budgets.vram = options.vram.value_or(gib(24));
    hardware.budgets.all_free_vram = false;
  }
  choose_layers(setup, hardware, options, nullptr);
  return place(setup, hardware, choose_mtp(setup, hardware, options), Measuring::always);
}

}  // namespace ntx::detail
