// What passes of many rows should cost where a GPU's weights are offloaded.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

#include "ntx/plan/placement.hpp"
#include "ntx/speculate/pass_times.hpp"

namespace ntx::detail {

/// Trying ever larger passes would not do. A few rows have the CPU's help or miss few experts, and many all cost the
/// link's time, so the trials would stop at the step between the two. And each trial of a mixture's is dear.
inline PassTimes::Forecast forecast_for(const Placement& placement) {
  const tier::Bytes& bytes = placement.pass_bytes;
  if (placement.nearest != tier::Tier::vram || bytes.vram == bytes.total()) return {};
  const auto seconds = [&placement](std::size_t count) {
    constexpr double rows_a_read = 32;  // The arithmetic for this many takes about as long as reading the weights.
    const auto rows = static_cast<std::uint32_t>(count);
    const std::uint64_t for_every_row =
        placement.model.experts > 0 ? placement.resident_bytes : placement.pass_bytes.total();
    return std::max(pass_time(placement, placement.speeds, rows).seconds,
                    for_every_row / placement.speeds.gpu * (1 + rows / rows_a_read));
  };
  // The controller asks for the same few sizes at every level of a draft.
  return [seconds, known = std::map<std::size_t, double>{}](std::size_t rows) mutable {
    const auto [entry, is_new] = known.try_emplace(rows);
    if (is_new) entry->second = seconds(rows);
    return entry->second;
  };
}

}  // namespace ntx::detail
