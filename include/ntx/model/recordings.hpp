// The passes that a device has recorded, by their shapes.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <functional>
#include <map>

#include "ntx/blocks/block.hpp"

namespace ntx::detail {

class Recordings {
 public:
  static constexpr std::size_t most_shapes = 16;

  /// Where the recording for passes like this one is kept. Null if they are too rare so far: recording takes the time
  /// of several passes, and trees of guesses come in many shapes.
  std::function<void()>* find(const Pass& pass) {
    constexpr std::uint64_t least_sightings = 4;
    const Recurrence& steps = pass.inputs.recurrence;
    const Shape shape{pass.rows(),      pass.most_visible, steps.run_count, steps.is_brief ? 0 : steps.piece_count,
                      steps.step_count, steps.overwrites};
    if (!entries_.contains(shape) && entries_.size() == most_shapes)
      entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
    Entry& entry = entries_[shape];
    entry.last_use = ++now_;
    return ++entry.sightings >= least_sightings || pass.rows() == 1 ? &entry.replay : nullptr;
  }

 private:
  /// All that a pass's launches depend on, besides the contents of memory.
  struct Shape {
    std::uint32_t rows, most_visible, runs, pieces, steps;
    bool overwrites;

    auto operator<=>(const Shape&) const = default;
  };
  struct Entry {
    std::function<void()> replay;
    std::uint64_t sightings = 0;
    std::uint64_t last_use = 0;
  };

  std::map<Shape, Entry> entries_;
  std::uint64_t now_ = 0;
};

}  // namespace ntx::detail
