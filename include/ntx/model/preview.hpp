// A placement, without loading.
#pragma once

#include <filesystem>
#include <memory>
#include <utility>

#include "ntx/device/cuda/sizes.hpp"
#include "ntx/model/model_file.hpp"

namespace ntx {

/// Plans as an Engine would, from the header alone. Budgets that are given stand even where the machine has less, and
/// a VRAM budget on a machine without a GPU is planned for an RTX 4090.
template <quant::Quant Quant, tier::TierPolicy Policy, io::IoBackend Io>
Placement preview(const std::filesystem::path& path, const Options& wanted, const Policy& policy, Io io) {
  const Options options = detail::checked(wanted);
  const auto file = detail::ModelFile::open<Quant>(io, path);
  const std::string obstacle = detail::gpu_obstacle(file.description);
  const bool imagines = options.vram && options.device != DeviceChoice::cpu && obstacle.empty();
  detail::DeviceInfo device;
  try {
    const DeviceChoice choice = imagines ? DeviceChoice::cuda : options.device;
    device = detail::select_device(choice, options.threads, obstacle, options.on_note)->info();
  } catch (const DeviceError& error) {
    if (!imagines) throw;
    options.on_note(detail::concat(error.what(), "; planning for one all the same, since a VRAM budget is given"));
    device = detail::cuda::describe_gpu("a GPU like the RTX 4090", 128 * 1536, 0);
  }
  const detail::Budgets free = detail::free_budgets(device);
  const detail::Budgets budgets{device.own_memory ? options.vram.value_or(free.vram) : 0,
                                options.ram.value_or(free.ram)};
  return file.plan(policy, device, options, budgets).placement;
}

}  // namespace ntx
