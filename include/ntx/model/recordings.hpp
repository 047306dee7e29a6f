// The passes that a device has recorded, by their shapes.
#pragma once

#include <algorithm>
#include <bit>
#include <compare>
#include <cstdint>
#include <functional>
#include <map>

#include "ntx/blocks/block.hpp"

namespace ntx::detail {

class Recordings {
 public:
  static constexpr std::size_t most_shapes = 16;

  /// Has the effect of `work(pass)`, which only gives the device work with those weights. A copy of it may be kept.
  template <class Work>
  void run(Pass pass, Weights& weights, const Work& work) {
    const std::uint32_t visible = pass.most_visible;
    // Under every plan, since the bound decides how attention is split, and so its rounding.
    pass.most_visible = std::bit_ceil(std::max(visible, least_length));
    if (!weights.can_record()) return work(pass);
    const auto record = [&](Entry& entry) {
      if (!entry.replay) entry.replay = weights.record(pass.device, [work, pass] { work(pass); });
    };
    Entry& entry = entry_for(pass);
    if (!entry.replay && ++entry.sightings < least_sightings && pass.rows() > 1) return work(pass);
    record(entry);
    entry.replay();
    // The next such pass may need the next recording, which is made while the device ends this one. A replay returns
    // once its misses are served, so the device is not kept waiting for the host.
    if (visible + pass.rows() <= pass.most_visible || pass.most_visible >= pass.capacity.context) return;
    pass.most_visible *= 2;
    record(entry_for(pass));
  }

 private:
  /// There is a recording for each power of two of the context's length, from this one on.
  static constexpr std::uint32_t least_length = 256;
  /// For several rows: recording takes the time of several passes, and trees of guesses come in many shapes.
  static constexpr std::uint64_t least_sightings = 4;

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

  Entry& entry_for(const Pass& pass) {
    const Recurrence& steps = pass.inputs.recurrence;
    const Shape shape{pass.rows(),      pass.most_visible, steps.run_count, steps.is_brief ? 0 : steps.piece_count,
                      steps.step_count, steps.overwrites};
    if (!entries_.contains(shape) && entries_.size() == most_shapes)
      entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
    Entry& entry = entries_[shape];
    entry.last_use = ++now_;
    return entry;
  }

  std::map<Shape, Entry> entries_;
  std::uint64_t now_ = 0;
};

}  // namespace ntx::detail
