// Choosing a device.
#pragma once

#include <memory>
#include <string>

#include "ntx/core/error.hpp"
#include "ntx/device/device.hpp"
#include "ntx/model/options.hpp"

namespace ntx::detail {

/// Null if the CPU is to do the work. `obstacle`, unless empty, says why this model cannot run on any GPU.
inline std::unique_ptr<Device> select_gpu(DeviceChoice choice, const Options& options, const std::string& obstacle) {
  if (choice == DeviceChoice::cpu) return nullptr;
  try {
    if (!obstacle.empty()) throw DeviceError{obstacle};
    return make_cuda_device(options.main_gpu, options.shrink_cuda_stacks);
  } catch (const DeviceError& error) {
    if (choice == DeviceChoice::cuda || options.main_gpu > 0)
      throw DeviceError{concat("cannot use the GPU: ", error.what())};
    options.on_note(concat("using the CPU: ", error.what()));
    return nullptr;
  }
}

}  // namespace ntx::detail
