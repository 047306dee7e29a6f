// The memory that a mixture works in.
#pragma once

#include <cstdint>

#include "ntx/device/host_buffer.hpp"
#include "ntx/weights/experts/scratch.hpp"

namespace ntx::detail {

struct MixtureMemory {
  template <class T>
  T* on_device(std::uint64_t offset) const {
    return reinterpret_cast<T*>(scratch + offset);
  }
  template <class T>
  T* on_host(std::uint64_t offset) const {
    return reinterpret_cast<T*>(host.data() + host_start + offset);
  }

  const ExpertScratch& layout;
  std::uint32_t batch;
  std::byte* scratch;  ///< On the device, like the next two, which are large enough for a wave.
  std::byte* operand;
  float* gate_up;
  const HostBuffer& host;
  std::uint64_t host_start;
};

}  // namespace ntx::detail
