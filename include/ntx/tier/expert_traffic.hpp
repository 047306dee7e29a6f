// Where passes have found their experts.
#pragma once

#include <cstdint>

#include "ntx/tier/plan.hpp"

namespace ntx {

/// All zeros unless the model is a mixture. A pass counts an expert once, however many of its rows use it, except that
/// a few rows of a model that is all in VRAM each count their own.
struct ExpertTraffic {
  tier::Bytes found;
  std::uint64_t on_cpu = 0;        ///< What the CPU multiplied at a GPU's side, of the bytes that VRAM missed.
  std::uint64_t read_in_vain = 0;  ///< From disk, for a layer that then chose other experts.

  /// The part of the bytes that were found there.
  double hit_rate(tier::Tier tier) const {
    return found.total() > 0 ? static_cast<double>(found[tier]) / static_cast<double>(found.total()) : 0;
  }

  ExpertTraffic& operator+=(const ExpertTraffic& more) {
    found = {found.vram + more.found.vram, found.ram + more.found.ram, found.disk + more.found.disk};
    on_cpu += more.on_cpu;
    read_in_vain += more.read_in_vain;
    return *this;
  }
  ExpertTraffic operator-(const ExpertTraffic& earlier) const {
    return {{found.vram - earlier.found.vram, found.ram - earlier.found.ram, found.disk - earlier.found.disk},
            on_cpu - earlier.on_cpu,
            read_in_vain - earlier.read_in_vain};
  }
};

}  // namespace ntx
