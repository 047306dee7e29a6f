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

/// `gpu_obstacle`, unless empty, says why this model cannot run on any GPU.
inline std::unique_ptr<Device> select_device(DeviceChoice choice, unsigned threads, const std::string& gpu_obstacle,
                                             const std::function<void(std::string_view)>& note) {
  if (choice != DeviceChoice::cpu) {
    try {
      if (!gpu_obstacle.empty()) throw DeviceError{gpu_obstacle};
      return make_cuda_device();
    } catch (const DeviceError& error) {
      if (choice == DeviceChoice::cuda) throw DeviceError{concat("cannot use the GPU: ", error.what())};
      note(concat("using the CPU: ", error.what()));
    }
  }
  return make_cpu_device(threads);
}

}  // namespace detail
}  // namespace ntx
