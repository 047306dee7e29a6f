// How long passes took, by their number of rows.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>
#include <map>
#include <utility>

namespace ntx::detail {

/// The times are measured, so they include the experts that more rows miss. A size that has not been timed lately is
/// taken to cost no more than a smaller one, so that it is tried if it could pay. Sizes are tried a few at a time,
/// which bounds what that can lose.
class PassTimes {
 public:
  /// The seconds that a pass is predicted to take. It stands in for the sizes that have not been timed, so that any may
  /// be tried at once. After the first pass, the times are scaled to those that were measured.
  using Forecast = std::function<double(std::size_t rows)>;

  explicit PassTimes(Forecast forecast = {}) : forecast_{std::move(forecast)}, trusts_forecast_{forecast_ != nullptr} {}

  /// Whether a pass of about that size has been timed lately. At first a forecast will do, which spares a short text
  /// one pass without guesses.
  bool knows(std::size_t rows) const {
    if (trusts_forecast_) return true;
    const auto near = sizes_.lower_bound(rows - rows / 3);
    return near != sizes_.end() && near->first <= rows + rows / 2;
  }
  std::size_t most_rows() const { return forecast_ ? largest_pass : reach(); }

  /// Zero until a pass has been timed, unless there is a forecast.
  double seconds(std::size_t rows) const {
    if (sizes_.empty()) return forecast_ ? forecast_(rows) : 0;
    const auto& [least_rows, least] = *sizes_.begin();
    if (rows < least_rows && forecast_) return measured(rows) * forecast_(rows) / forecast_(least_rows);
    // Without a forecast, a smaller pass may be faster in proportion, as far as it counts as known.
    if (rows < least_rows) return measured(rows) * std::max(static_cast<double>(rows) / least_rows, 2.0 / 3);
    if (!forecast_ || sizes_.contains(rows)) return measured(rows);
    const double predicted = least.seconds * forecast_(rows) / forecast_(least_rows);
    return std::max(measured(rows), std::min(predicted, fastest_from(sizes_.upper_bound(rows))));
  }

  /// Returns the seconds that the pass counts as.
  double observe(std::size_t rows, double seconds) {
    const auto [entry, is_new] = sizes_.try_emplace(rows);
    Timing& timing = entry->second;
    if (!is_new) seconds = timing.without_rare_stall(seconds);
    // Disturbances only ever add time.
    const double weight = is_new ? 1 : seconds < timing.seconds ? 0.5 : 0.2;
    timing.seconds += weight * (seconds - timing.seconds);
    timing.pass = ++passes_;
    // If rows cost more than was forecast, a smaller pass may be far quicker.
    trusts_forecast_ = trusts_forecast_ && passes_ < lifetime && seconds < 1.25 * forecast_(rows);
    std::erase_if(sizes_, [&](const auto& size) { return passes_ - size.second.pass >= lifetime; });
    return seconds;
  }

 private:
  static constexpr std::uint64_t lifetime = 128;  // In passes. Times grow with the context.
  static constexpr std::size_t largest_pass = 4096;

  struct Timing {
    /// A rare stall is another program's doing, and would bar its size or pause drafting for hundreds of passes.
    /// Frequent ones may be what the rows cost, as when experts come from a disk.
    double without_rare_stall(double taken) {
      if (taken <= stall * seconds) {
        ++since_stall;
        return taken;
      }
      return std::exchange(since_stall, 0) >= rare ? seconds : taken;
    }

    static constexpr double stall = 1.5;  ///< Times the usual.
    static constexpr std::uint64_t rare = 16;
    double seconds = 0;
    std::uint64_t pass = 0;
    std::uint64_t since_stall = rare;  ///< In passes of this size.
  };
  using Sizes = std::map<std::size_t, Timing>;

  double fastest_from(Sizes::const_iterator size) const {
    double least = std::numeric_limits<double>::infinity();
    for (; size != sizes_.end(); ++size) least = std::min(least, size->second.seconds);
    return least;
  }

  /// What a larger pass did faster was a hiccup.
  double measured(std::size_t rows) const {
    const auto above = sizes_.upper_bound(rows);
    return fastest_from(above == sizes_.begin() ? above : std::prev(above));
  }

  /// Further while rows have cost next to nothing.
  std::size_t reach() const {
    if (sizes_.empty()) return 4;
    const std::size_t smallest = sizes_.begin()->first;
    const std::size_t largest = sizes_.rbegin()->first;
    const bool are_free = largest >= 2 * smallest && measured(largest) < 1.15 * measured(smallest);
    return (largest == 1 ? 4 : are_free ? 8 : 2) * std::bit_ceil(largest);
  }

  Forecast forecast_;
  bool trusts_forecast_;
  Sizes sizes_;
  std::uint64_t passes_ = 0;
};

}  // namespace ntx::detail
