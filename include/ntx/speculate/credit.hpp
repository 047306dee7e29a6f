// Bounds the time that drafting may lose.
#pragma once

#include <algorithm>

namespace ntx::detail {

/// Drafting may lose only what it has gained, an allowance, and a reserve for bad luck. Everything is counted in passes
/// without guesses.
class Credit {
 public:
  /// A round took the time `spent`. It `made` as many tokens as so many of those passes, and was `expected` to by the
  /// odds.
  void settle(double spent, double made, double expected) {
    const double gain = made - spent * (1 - allowance);
    const double bad_luck = expected > spent ? std::clamp(-gain, 0.0, reserve_) : 0;
    reserve_ -= bad_luck;
    balance_ = std::min(balance_ + gain + bad_luck, most);
  }
  void renew() {
    balance_ = std::max(balance_, first);
    reserve_ = first_reserve;
  }

  /// It is negative while drafting pauses.
  double balance() const { return balance_; }

 private:
  static constexpr double first = 1.5;
  static constexpr double most = 16;
  static constexpr double allowance = 0.01;
  /// Where rows are dear, a few unlucky rounds would otherwise pause a good drafter for hundreds of passes.
  static constexpr double first_reserve = 4;

  double balance_ = first;
  double reserve_ = first_reserve;
};

}  // namespace ntx::detail
