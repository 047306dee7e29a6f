// Which experts the caches keep.
#pragma once

#include <cmath>
#include <concepts>

namespace ntx::tier {

/// Each expert has a worth, at first 0, and a cache gives up the one with the least. `now` counts tokens.
/// - `after_use` is the worth of an expert that a pass has just routed `uses` tokens to.
/// - `pays_to_move` says whether a newcomer should replace a resident even at the price of a copy that the pass
///   does not need. For a single token it also decides whether RAM keeps an expert from disk. Otherwise any greater
///   worth will do.
template <class R>
concept CacheRule = std::copy_constructible<R> && requires(const R rule, double worth, double uses, double now) {
  { rule.after_use(worth, uses, now) } -> std::convertible_to<double>;
  { rule.pays_to_move(worth, worth, now) } -> std::convertible_to<bool>;
};

/// Counts uses, and lets them fade. The worth is the count's logarithm plus the time, so it changes only at a use.
struct RecentAndFrequent {
  double half_life = 32;  ///< In tokens.
  double margin = 3;      ///< In uses. With less, a trained router hits no more often, and more is copied.

  double after_use(double worth, double uses, double now) const {
    return std::log2(count(worth, now) + uses) + now / half_life;
  }
  bool pays_to_move(double newcomer, double resident, double now) const {
    // A cache that has room for an expert so long unused will keep the newcomer until its next use, too.
    constexpr double forgotten = 1.0 / 32;
    const double rival = count(resident, now);
    return resident == 0 || rival < forgotten || count(newcomer, now) > rival + margin;
  }

 private:
  double count(double worth, double now) const { return std::exp2(worth - now / half_life); }
};

static_assert(CacheRule<RecentAndFrequent>);

/// A TierPolicy's optional `cache_rule()`, or else the stock rule.
template <class Policy>
CacheRule auto cache_rule_of(const Policy& policy) {
  if constexpr (requires { policy.cache_rule(); }) {
    return policy.cache_rule();
  } else {
    return RecentAndFrequent{};
  }
}

}  // namespace ntx::tier
