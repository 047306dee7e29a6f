// How long passes took, by their number of rows.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

namespace ntx::detail {

/// Sizes are rounded up to powers of two. One that has not been timed lately is taken to cost no more than a smaller
/// one, so that it is tried if it could pay. Sizes are tried a few at a time, which bounds what that can lose.
class PassTimes {
 public:
  /// How many passes of one row a pass is predicted to cost. It stands in for the sizes that have not been timed, so
  /// that any may be tried at once.
  using Forecast = std::function<double(std::size_t rows)>;

  explicit PassTimes(Forecast forecast = {}) : forecast_{std::move(forecast)} {}

  bool knows(std::size_t rows) const { return fresh(size_of(rows)); }
  std::uint32_t most_rows() const { return forecast_ ? 1U << (sizes_.size() - 1) : reach(); }

  /// Zero until a pass has been timed.
  double seconds(std::size_t rows) const {
    const std::size_t size = size_of(rows);
    return std::max(measured(size), forecast_ && !fresh(size) ? measured(0) * forecast_(rows) : 0);
  }

  void observe(std::size_t rows, double seconds) {
    const std::size_t size = size_of(rows);
    Timing& timing = sizes_[size];
    // Disturbances only ever add time.
    const double weight = !fresh(size) ? 1 : seconds < timing.seconds ? 0.5 : 0.2;
    timing = {timing.seconds + weight * (seconds - timing.seconds), ++passes_};
  }

 private:
  static constexpr std::uint64_t lifetime = 128;  // In passes. Times grow with the context.

  struct Timing {
    double seconds = 0;
    std::uint64_t pass = 0;
  };

  static std::size_t size_of(std::size_t rows) { return std::bit_width(rows - 1); }
  bool fresh(std::size_t size) const { return sizes_[size].pass > 0 && passes_ - sizes_[size].pass < lifetime; }

  double measured(std::size_t size) const {
    while (size > 0 && !fresh(size)) --size;
    // What a larger pass did faster was a hiccup.
    double least = 0;
    for (; size < sizes_.size(); ++size) {
      if (fresh(size) && (least == 0 || sizes_[size].seconds < least)) least = sizes_[size].seconds;
    }
    return least;
  }

  /// Further while rows have cost next to nothing.
  std::uint32_t reach() const {
    std::size_t largest = 0;
    int timed = 0;
    for (std::size_t size = 0; size < sizes_.size(); ++size) {
      if (!fresh(size)) continue;
      largest = size;
      ++timed;
    }
    return (timed <= 1 ? 4U : measured(largest) < 1.15 * measured(0) ? 8U : 2U) << largest;
  }

  Forecast forecast_;
  std::array<Timing, 13> sizes_;  // Up to 4,096 rows.
  std::uint64_t passes_ = 0;
};

}  // namespace ntx::detail
