// Turns the bytes of tokens, as they arrive, into text that can be shown.
#pragma once

#include <algorithm>
#include <cstddef>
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
      if (util::valid_utf8_bytes(stop) != stop.size()) {
        throw UsageError{util::concat("the stop string '", detail::repair_utf8(stop), "' is not valid UTF-8")};
      }
    }
  }

  /// Returns the text that has become safe to show; after a stop, nothing.
  std::string push(std::string_view bytes) {
    if (stopped_) return {};
    unfinished_ += bytes;
    unfinished_.erase(0, unfinished_.size() - detail::append_repaired(held_, unfinished_).size());
    return release_until(Match::begun);
  }

  /// Like push(), for a control token that the text does not show. A stop string can spell its whole `name`.
  std::string push_hidden(std::string_view name) {
    const auto spells = [&](const std::string& stop) { return stop.find(name) != std::string::npos; };
    if (stopped_ || name.empty() || std::ranges::none_of(stops_, spells)) return {};
    hidden_.push_back({held_.size(), std::string{name}});
    return release_until(Match::begun);
  }

  /// Returns what was held back, once no more bytes will come. That can still reveal a stop.
  std::string finish() {
    if (stopped_) return {};
    held_ += detail::repair_utf8(std::exchange(unfinished_, {}));
    return release_until(Match::whole);
  }

  bool stopped() const { return stopped_; }
  /// Whether it holds back what may be the start of a stop string.
  bool may_stop() const { return !held_.empty() || !hidden_.empty(); }

 private:
  enum class Match { none, begun, whole };

  struct Hidden {
    std::size_t at;  // It comes before this byte of held_.
    std::string name;
  };

  /// A place in what is held: before held_[byte], and before those of hidden_ from `token` on.
  struct Place {
    std::size_t byte = 0;
    std::size_t token = 0;
  };

  bool hidden_at(Place place) const { return place.token < hidden_.size() && hidden_[place.token].at == place.byte; }

  Match match(Place place, std::string_view stop) const {
    while (!stop.empty()) {
      if (!hidden_at(place) && place.byte == held_.size()) return Match::begun;
      const std::string_view next = hidden_at(place) ? std::string_view{hidden_[place.token++].name}
                                                     : std::string_view{held_}.substr(place.byte++, 1);
      if (!stop.starts_with(next)) return Match::none;
      stop.remove_prefix(next.size());
    }
    return Match::whole;
  }

  /// Stop strings are sought with the hidden tokens spelled out, and in the text as it is shown.
  Match best_match(Place place) const {
    Match best = Match::none;
    for (const std::string& stop : stops_) {
      best = std::max(best, match(place, stop));
      if (!hidden_.empty() && !hidden_at(place)) best = std::max(best, match({place.byte, hidden_.size()}, stop));
    }
    return best;
  }

  /// Gives out the held text up to the first place where a stop string matches at least that well.
  std::string release_until(Match blocking) {
    Place place;
    for (; hidden_at(place) || place.byte < held_.size(); ++(hidden_at(place) ? place.token : place.byte)) {
      const Match found = best_match(place);
      stopped_ = found == Match::whole;
      if (found >= blocking) break;
    }
    if (place.byte == 0 && place.token == 0) return {};
    std::string shown = held_.substr(0, place.byte);
    held_.erase(0, place.byte);
    hidden_.erase(hidden_.begin(), hidden_.begin() + static_cast<std::ptrdiff_t>(place.token));
    for (Hidden& token : hidden_) token.at -= place.byte;
    return shown;
  }

  std::vector<std::string> stops_;
  std::string held_;            // Valid text that may be the start of a stop string.
  std::string unfinished_;      // The bytes after it, which are not a character yet.
  std::vector<Hidden> hidden_;  // Only those that some stop string spells.
  bool stopped_ = false;
};

}  // namespace ntx
