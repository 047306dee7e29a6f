// Measured speeds, kept so that plans and results repeat.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "ntx/core/measurement_cache.hpp"
#include "ntx/tier/speeds.hpp"

namespace ntx::detail {

class SpeedCache {
 public:
  explicit SpeedCache(std::filesystem::path folder = cache_folder("speeds"))
      : cache_{std::move(folder), "ntx speeds 1"} {}

  std::optional<tier::Speeds> load(const std::string& key) const {
    const auto numbers = cache_.load(key, speed_fields.size());
    if (!numbers || std::ranges::min(*numbers) < 0) return std::nullopt;
    tier::Speeds speeds;
    for (std::size_t index = 0; index < speed_fields.size(); ++index) speeds.*speed_fields[index] = (*numbers)[index];
    return speeds;
  }

  void store(const std::string& key, const tier::Speeds& speeds) const {
    std::array<double, speed_fields.size()> numbers{};
    std::ranges::transform(speed_fields, numbers.begin(), [&](auto field) { return speeds.*field; });
    cache_.store(key, numbers);
  }

 private:
  MeasurementCache cache_;
};

}  // namespace ntx::detail
