// Learns how often a guesser is right, from how sure it was.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

namespace ntx::detail {

class Odds {
 public:
  /// Below 1, so that a path gets less likely with every step.
  static constexpr float surest = 0.995F;

  /// How often guesses come true that claim this probability.
  float of(float claimed) const {
    // A band that has seen little takes after all the bands together, and those start out wary.
    const float overall = (all_.hits + 0.7F) / (all_.claimed + 1);
    const Tally& band = bands_[band_of(claimed)];
    return std::min(claimed * (band.hits + band_weight * overall) / (band.claimed + band_weight), surest);
  }

  void observe(float claimed, bool hit) {
    all_.add(claimed, hit);
    bands_[band_of(claimed)].add(claimed, hit);
  }

 private:
  static constexpr std::array edges{0.003F, 0.02F, 0.1F, 0.3F, 0.6F, 0.85F, 0.97F};
  static constexpr float band_weight = 2;
  static constexpr float memory = 100;  // In expected hits. A text changes its kind now and then.

  struct Tally {
    float claimed = 0;
    float hits = 0;

    void add(float claim, bool hit) {
      const float kept = 1 - claim / memory;
      claimed = claimed * kept + claim;
      hits = hits * kept + (hit ? 1.0F : 0.0F);
    }
  };

  static std::size_t band_of(float claimed) { return std::ranges::lower_bound(edges, claimed) - edges.begin(); }

  Tally all_;
  std::array<Tally, edges.size() + 1> bands_;
};

}  // namespace ntx::detail
