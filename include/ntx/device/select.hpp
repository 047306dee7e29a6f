// Choosing a device.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "ntx/core/error.hpp"
#include "ntx/device/device.hpp"

namespace ntx {

enum class DeviceChoice {
  automatic,  ///< The GPU if it can be used; otherwise the CPU, with a note that says why.
  cpu,
  cuda,
};

namespace detail {

/// Null if the CPU is to do the work. `obstacle`, unless empty, says why this model cannot run on any GPU.
inline std::unique_ptr<Device> select_gpu(DeviceChoice choice, const std::string& obstacle,
                                          const std::function<void(std::string_view)>& note) {
  if (choice == DeviceChoice::cpu) return nullptr;
  try {
    if (!obstacle.empty()) throw DeviceError{obstacle};
    return make_cuda_device();
  } catch (const DeviceError& error) {
    if (choice == DeviceChoice::cuda) throw DeviceError{concat("cannot use the GPU: ", error.what())};
    note(concat("using the CPU: ", error.what()));
    return nullptr;
  }
}

}  // namespace detail
}  // namespace ntx
