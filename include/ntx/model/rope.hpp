// The angles by which queries and keys turn with their position.
#pragma once

#include <cmath>
#include <complex>
#include <cstdint>
#include <span>
#include <vector>

#include "ntx/device/operations.hpp"

namespace ntx::detail {

/// In double: at long positions a float's angle is off by a visible part of a turn. Sines are slow, so a position's
/// turn is that of its stretch's start times that of the rest.
class Rope {
 public:
  /// There is a divisor for each rotated pair.
  Rope(double base, std::span<const float> divisors) {
    for (std::size_t pair = 0; pair < divisors.size(); ++pair)
      frequencies_.push_back(std::pow(base, -static_cast<double>(pair) / static_cast<double>(divisors.size())) /
                             divisors[pair]);
    for (std::uint32_t position = 0; position < stretch; ++position) append_turns(position, rests_);
    append_turns(start_, starts_);
  }

  /// Writes a Rotation for each pair.
  void write(std::uint32_t position, Rotation* to) {
    if (const std::uint32_t start = position / stretch * stretch; start != start_) {
      starts_.clear();
      append_turns(start_ = start, starts_);
    }
    for (std::size_t pair = 0; pair < starts_.size(); ++pair) {
      const std::complex<double> turn = starts_[pair] * rests_[position % stretch * starts_.size() + pair];
      to[pair] = {static_cast<float>(turn.real()), static_cast<float>(turn.imag())};
    }
  }

 private:
  static constexpr std::uint32_t stretch = 64;

  void append_turns(std::uint32_t position, std::vector<std::complex<double>>& to) const {
    for (const double frequency : frequencies_) to.push_back(std::polar(1.0, position * frequency));
  }

  std::vector<double> frequencies_;
  std::vector<std::complex<double>> rests_;  // [position][pair]
  std::vector<std::complex<double>> starts_;
  std::uint32_t start_ = 0;
};

}  // namespace ntx::detail
