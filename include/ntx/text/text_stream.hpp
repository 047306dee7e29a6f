// Turns the bytes of tokens, as they arrive, into text that can be shown.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ntx/core/error.hpp"
#include "ntx/text/utf8.hpp"

namespace ntx {

/// Gives out whole characters only, with U+FFFD for invalid bytes, and ends before the stop string that starts first.
/// The text does not depend on how the bytes were cut into pushes.
class TextStream {
 public:
  /// Empty stop strings are ignored.
  explicit TextStream(std::vector<std::string> stop_strings = {}) : stops_{std::move(stop_strings)} {
    std::erase(stops_, std::string{});
    for (const std::string& stop : stops_) {
      if (detail::valid_utf8_bytes(stop) != stop.size()) {
        throw UsageError{detail::concat("the stop string '", detail::repair_utf8(stop), "' is not valid UTF-8")};
      }
    }
  }

  /// Returns the text that has become safe to show; after a stop, nothing.
  std::string push(std::string_view bytes) {
    if (stopped_) return {};
    unfinished_ += bytes;
    unfinished_.erase(0, unfinished_.size() - detail::append_repaired(held_, unfinished_).size());
    return release_until(
        [](std::string_view rest, std::string_view stop) { return rest.starts_with(stop) || stop.starts_with(rest); });
  }

  /// Returns what was held back, once no more bytes will come. That can still reveal a stop.
  std::string finish() {
    if (stopped_) return {};
    held_ += detail::repair_utf8(std::exchange(unfinished_, {}));
    return release_until([](std::string_view rest, std::string_view stop) { return rest.starts_with(stop); });
  }

  bool stopped() const { return stopped_; }

 private:
  /// Gives out the held text up to the first place where `blocks(rest, stop)` holds for some stop string.
  template <class Blocks>
  std::string release_until(const Blocks& blocks) {
    std::string_view rest = held_;
    while (!rest.empty() && std::ranges::none_of(stops_, [&](const auto& stop) { return blocks(rest, stop); })) {
      rest.remove_prefix(1);
    }
    stopped_ = std::ranges::any_of(stops_, [&](const auto& stop) { return rest.starts_with(stop); });
    std::string shown = held_.substr(0, held_.size() - rest.size());
    held_.erase(0, shown.size());
    return shown;
  }

  std::vector<std::string> stops_;
  std::string held_;        // Valid text that may be the start of a stop string.
  std::string unfinished_;  // The bytes after it, which are not a character yet.
  bool stopped_ = false;
};

}  // namespace ntx
