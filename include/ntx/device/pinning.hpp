// How much RAM a device will pin. Under WSL2 that is from 1 GiB to half of it, and only a refusal tells.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ntx/core/pages.hpp"
#include "ntx/device/device.hpp"

namespace ntx::detail {

/// What weights can have of `memory`, which is whole pages, beside all that is pinned already. A little is left for the
/// buffers that are pinned later. Nothing stays pinned.
inline std::size_t most_pinnable(Device& device, std::span<const std::byte> memory) {
  const std::size_t least_piece =
      std::clamp<std::size_t>(round_down(memory.size() / 256, page_bytes), page_bytes, mib(16));
  std::vector<Pin> pins;
  std::size_t pinned = 0;
  for (std::size_t piece = 64 * least_piece; piece >= least_piece && pinned < memory.size();) {
    const std::size_t bytes = std::min(piece, memory.size() - pinned);
    if (pins.emplace_back(device.pin(memory.subspan(pinned, bytes), HostMemory::anonymous))) {
      pinned += bytes;
    } else {
      piece /= 2;
    }
  }
  return pinned == memory.size() ? pinned : left_after(pinned, 2 * least_piece);
}

}  // namespace ntx::detail
