// Requests come in runs with one schema, and reading it takes as long as a GPU takes for a token.
#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ntx::detail::grammar {

/// What was made of the last few texts. Threads may share it.
template <class Made>
class Latest {
 public:
  std::optional<Made> find(std::string_view text) const {
    const std::scoped_lock lock{mutex_};
    const auto found = std::ranges::find(entries_, text, &Entry::first);
    return found == entries_.end() ? std::nullopt : std::optional{found->second};
  }

  /// Returns `made`.
  Made keep(std::string_view text, Made made) {
    const std::scoped_lock lock{mutex_};
    std::erase_if(entries_, [&](const Entry& entry) { return entry.first == text; });
    if (entries_.size() == most) entries_.erase(entries_.begin());
    entries_.emplace_back(text, made);
    return made;
  }

 private:
  using Entry = std::pair<std::string, Made>;

  static constexpr std::size_t most = 2;  // A turn may have one grammar for its answer, and one for its calls.

  mutable std::mutex mutex_;
  std::vector<Entry> entries_;  // The oldest first.
};

}  // namespace ntx::detail::grammar
