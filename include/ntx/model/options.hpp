#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "ntx/device/select.hpp"
#include "ntx/tier/policy.hpp"

namespace ntx {

/// How an Engine is set up.
struct Options {
  /// Bounds on all that the engine takes, the CUDA context included. Each defaults to what is free, less a margin,
  /// and is lowered to that with a note if it is more.
  std::optional<std::uint64_t> vram;
  std::optional<std::uint64_t> ram;
  std::uint32_t context = 0;  ///< Tokens over all sequences. 0 takes 4,096, or the model's own limit if smaller.
  std::uint32_t batch = 512;  ///< The most rows in one pass; never more than the context.
  unsigned threads = 0;       ///< For arithmetic on the CPU. 0 takes every core that the process may use.
  DeviceChoice device = DeviceChoice::automatic;
  tier::Speeds speeds;  ///< For the tier policy and the prediction.

  std::function<void(std::string_view note)> on_note;                        ///< Hears of every fallback, and why.
  std::function<void(std::uint64_t done, std::uint64_t total)> on_progress;  ///< Bytes loaded. Throw to cancel.
};

}  // namespace ntx
