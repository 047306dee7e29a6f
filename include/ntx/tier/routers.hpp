// Where a mixture's passes are expected to find their experts.
#pragma once

#include <cmath>
#include <cstdint>

#include "ntx/tier/plan.hpp"

namespace ntx::tier {

enum class Routers : std::uint8_t {
  even,     ///< All experts are equally likely, which leaves the caches nothing to learn.
  typical,  ///< They have favourites, as trained ones do.
};

/// The part of a layer's experts that any of `rows` goes through, if each picks the part `used` at random.
inline double part_reached(double used, double rows) { return 1 - std::pow(1 - used, rows); }

/// The part of a token's experts that lie in a tier. The caches have `held`, and a token uses the part `used` of all.
inline double hit_rate(const Bytes& held, Tier tier, double used, Routers routers) {
  // How much likelier a cached expert is than another. The fewer a router takes, the more it has to choose from. The
  // exponent is fitted to the hit rates in docs/performance.md.
  const double favour = routers == Routers::typical ? std::pow(used, -0.75) : 1;
  const auto hits = [&](std::uint64_t bytes) {
    const double cached = favour * static_cast<double>(bytes);
    return bytes == 0 ? 0 : cached / (cached + static_cast<double>(held.total() - bytes));
  };
  const double vram = hits(held.vram);
  const double both = hits(held.vram + held.ram);
  return tier == Tier::vram ? vram : tier == Tier::ram ? both - vram : 1 - both;
}

/// The bytes of experts that a pass takes from each tier.
inline Bytes bytes_reached(const Bytes& held, double used, std::uint32_t rows, Routers routers) {
  Bytes reached;
  for (const Tier tier : {Tier::vram, Tier::ram, Tier::disk}) {
    if (held[tier] == 0) continue;
    const auto bytes = static_cast<double>(held[tier]);
    const double a_row = used * static_cast<double>(held.total()) * hit_rate(held, tier, used, routers);
    reached[tier] = static_cast<std::uint64_t>(bytes * part_reached(a_row / bytes, rows));
  }
  return reached;
}

}  // namespace ntx::tier
