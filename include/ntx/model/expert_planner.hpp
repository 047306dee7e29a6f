// The part of planning that only a mixture needs: experts as a policy sees them, and its plan as slots.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "ntx/experts/store.hpp"
#include "ntx/model/description.hpp"
#include "ntx/tier/plan.hpp"

namespace ntx::detail {

inline ExpertShape expert_shape(const ModelShape& shape) {
  return {shape.layers, shape.experts, shape.experts_used, shape.width, shape.ffn_width};
}

/// Empty unless it is a mixture.
inline ExpertSet experts_of(const Description& model) {
  ExpertSet set{expert_shape(model.shape), {}};
  for (const Layer& layer : model.layers) set.all.insert(set.all.end(), layer.experts.begin(), layer.experts.end());
  return set;
}

/// What a plan puts in each tier, without the padding of the slots.
inline tier::Bytes expert_file_bytes(const Description& model, const tier::Plan& plan) {
  tier::Bytes bytes;
  for (const tier::Range& range : plan.ranges) {
    for (const Expert& expert : std::span{model.layers[range.tensor].experts}.subspan(range.first_row, range.rows))
      bytes[range.tier] += file_bytes(expert);
  }
  return bytes;
}

class ExpertPlanner {
 public:
  /// The lists of experts, slots and transfers.
  static constexpr std::uint64_t bookkeeping_bytes_an_expert = 1024;

  explicit ExpertPlanner(const Description& model) : shape_{expert_shape(model.shape)} {
    for (const Layer& layer : model.layers) slots_.push_back(slot_size(layer.experts));
  }

  /// One for each layer, with an expert in each row.
  std::vector<tier::Tensor> tensors() const {
    std::vector<tier::Tensor> all;
    all.reserve(shape_.layers);
    for (std::uint32_t layer = 0; layer < shape_.layers; ++layer)
      all.push_back({concat("blk.", layer, ".experts"), layer, shape_.experts, slots_[layer].vram, shape_.used});
    return all;
  }

  std::uint64_t largest_slot() const { return std::ranges::max(slots_, {}, &SlotSize::ram).ram; }

  /// The bytes of experts that so much RAM surely holds, since a slot there is larger than its expert.
  std::uint64_t held_by(std::uint64_t ram) const {
    double ratio = 1;
    for (const SlotSize& slot : slots_) ratio = std::min(ratio, static_cast<double>(slot.vram) / slot.ram);
    return static_cast<std::uint64_t>(ratio * static_cast<double>(ram));
  }

  /// What the plan's slots in RAM take beyond their experts.
  std::uint64_t ram_padding(const tier::Plan& plan) const {
    std::uint64_t bytes = 0;
    for (const tier::Range& range : plan.ranges)
      bytes += range.tier == tier::Tier::ram ? range.rows * (slots_[range.tensor].ram - slots_[range.tensor].vram) : 0;
    return bytes;
  }

  std::vector<ExpertHome> homes(const tier::Plan& plan) const {
    std::vector<ExpertHome> all;
    for (const tier::Range& range : plan.ranges)
      all.insert(all.end(), range.rows, {range.tier == tier::Tier::vram, range.tier == tier::Tier::ram});
    return all;
  }

  /// An expert that leaves VRAM need not be copied back if RAM has it too. Returns what it takes of `room` for that.
  std::uint64_t add_copies(std::span<ExpertHome> homes, std::uint64_t room) const {
    if (std::ranges::all_of(homes, &ExpertHome::vram)) return 0;
    std::uint64_t bytes = 0;
    for (std::size_t expert = 0; expert < shape_.experts; ++expert) {
      for (std::size_t layer = 0; layer < shape_.layers; ++layer) {
        ExpertHome& home = homes[layer * shape_.experts + expert];
        if (!home.vram || bytes + slots_[layer].ram > room) continue;
        home.ram = true;
        bytes += slots_[layer].ram;
      }
    }
    return bytes;
  }

 private:
  ExpertShape shape_;
  std::vector<SlotSize> slots_;  // By layer.
};

}  // namespace ntx::detail
