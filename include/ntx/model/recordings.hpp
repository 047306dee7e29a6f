// The passes that a device has recorded, by their shapes.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <cstdint>
#include <functional>
#include <map>

#include "ntx/blocks/block.hpp"
#include "ntx/core/stopwatch.hpp"

namespace ntx::detail {

/// How a pass differed from those of its shape that will follow it.
struct WarmUp {
  /// What it would have taken as one of those.
  double usual_seconds(double seconds) const {
    constexpr double recorded = 0.75;  // An offloaded mixture gave 0.71 to 0.89. Too high a guess could bar a size.
    return std::max(seconds - one_off_seconds, 0.0) * (awaits_recording ? recorded : 1);
  }

  bool awaits_recording = false;
  double one_off_seconds = 0;  ///< For recording it, and for moving states.
};

class Recordings {
 public:
  /// The graph of a whole pass takes one of these, in the device's memory.
  static constexpr std::size_t places = 16;

  /// Has the effect of `work(pass)`, which only gives the device work with those weights. A copy of it may be kept.
  template <class Work>
  WarmUp run(Pass pass, Weights& weights, const Work& work) {
    // Also without a recording: this bound decides how attention rounds, which must not depend on the plan.
    const bool is_dear = pass.rows() > 1 && !pass.model.routers.empty();
    pass.most_visible = std::bit_ceil(std::max(pass.most_visible, is_dear ? least_dear_length : least_length));
    // Recording micro-batches again and again would take longer than they save.
    if (pass.inputs.micro_batches && !has_room(shape_of(pass), lately)) pass.inputs.micro_batches = {};
    std::function<void()>* const replay = weights.can_record() ? find(shape_of(pass)) : nullptr;
    WarmUp warm_up;
    if (replay == nullptr) {
      warm_up.awaits_recording = weights.can_record();
      pass.inputs.micro_batches = {};  // The host's calls for twice the launches would take longer than those save.
      work(pass);
    } else {
      if (pass.inputs.micro_batches) weights.experts().overlap(pass.inputs.micro_batches.rows);
      if (!*replay) {
        const Stopwatch recording;
        *replay = weights.record(pass.device, [work, pass] { work(pass); });
        warm_up.one_off_seconds = recording.seconds();
      }
      (*replay)();
    }
    return pass.device.info().own_memory && !is_crowded_ ? warm_up : WarmUp{};
  }

 private:
  /// There is a recording for each power of two of the context's length, from this one on.
  static constexpr std::uint32_t least_length = 256;
  /// A mixture's graph for several rows takes longest to record, and attention is little of its time.
  static constexpr std::uint32_t least_dear_length = 1024;
  static constexpr std::uint64_t lately = 256;  // In passes.

  struct Runs {
    explicit Runs(const Recurrence& all)
        : runs{all.run_count},
          pieces{all.is_brief ? 0 : all.piece_count},
          steps{all.step_count},
          overwrites{all.overwrites} {}
    auto operator<=>(const Runs&) const = default;

    std::uint32_t runs, pieces, steps;
    bool overwrites;
  };
  /// All that a pass's launches depend on, besides the contents of memory.
  struct Shape {
    std::uint32_t rows, most_visible, first_micro_batch;
    std::array<Runs, 3> runs;  ///< Its own, and the micro-batches'.

    std::size_t places() const { return first_micro_batch > 0 ? 3 : 1; }
    auto operator<=>(const Shape&) const = default;
  };
  struct Entry {
    std::function<void()> replay;
    std::uint64_t sightings = 0;
    std::uint64_t last_use = 0;
  };

  /// Where the recording for passes of that shape is kept. Null if they are too rare so far: recording takes the time
  /// of several passes, and trees of guesses come in many shapes.
  std::function<void()>* find(const Shape& shape) {
    constexpr std::uint64_t least_sightings = 4;
    while (!has_room(shape, now_)) make_room();
    Entry& entry = entries_.try_emplace(shape, Entry{.sightings = sightings_before(shape)}).first->second;
    entry.last_use = ++now_;
    return ++entry.sightings >= least_sightings || shape.rows == 1 ? &entry.replay : nullptr;
  }

  static Shape shape_of(const Pass& pass) {
    const auto& [cut, parts] = pass.inputs.micro_batches;
    return {pass.rows(), pass.most_visible, cut[0], {Runs{pass.inputs.recurrence}, Runs{parts[0]}, Runs{parts[1]}}};
  }

  /// Without driving out a shape that one of the last `passes` has had.
  bool has_room(const Shape& shape, std::uint64_t passes) const {
    if (entries_.contains(shape)) return true;
    std::size_t taken = shape.places();
    for (const auto& [other, entry] : entries_) taken += now_ - entry.last_use < passes ? other.places() : 0;
    return taken <= places;
  }

  void make_room() {
    const auto oldest = std::ranges::min_element(entries_, {}, [](const auto& entry) { return entry.second.last_use; });
    is_crowded_ = now_ - oldest->second.last_use < lately;
    entries_.erase(oldest);
  }

  /// At half the length, since a text that has grown goes on with the passes that it had. Recording the next
  /// length in advance does not pay: with CUDA 13.0, a graph that had never been launched slowed the others by 6%.
  std::uint64_t sightings_before(Shape shape) const {
    shape.most_visible /= 2;
    const auto shorter = entries_.find(shape);
    return shorter != entries_.end() ? shorter->second.sightings : 0;
  }

  std::map<Shape, Entry> entries_;
  std::uint64_t now_ = 0;
  bool is_crowded_ = false;  // Shapes drive each other out, so warming up is usual.
};

}  // namespace ntx::detail
