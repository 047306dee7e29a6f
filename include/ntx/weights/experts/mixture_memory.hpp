// The memory that a mixture works in.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ntx/device/host_buffer.hpp"
#include "ntx/weights/experts/scratch.hpp"

namespace ntx::detail {

/// Passes of up to so many rows use only an array's first `bytes`.
struct ScratchNeed {
  std::uint32_t rows = 0;
  std::uint64_t bytes = 0;
};

/// An array on the device that only long passes fill. In between, its end holds experts.
struct IdleScratch {
  std::span<std::byte> bytes;
  std::vector<ScratchNeed> needs;  ///< They ascend, and there is at least one.
};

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
  std::vector<IdleScratch> idle;  ///< In the order of their addresses.
};

}  // namespace ntx::detail
