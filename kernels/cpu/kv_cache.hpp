// A head's way into the KV cache and out of it.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "instruction_set.hpp"
#include "ntx/quant/q8_0.hpp"

namespace ntx::detail::cpu {

inline void store_head(const InstructionSet& set, const AttentionShape& shape, CachePlane plane, std::size_t index,
                       const float* head) {
  if (shape.cache_type == CacheType::f16) return set.narrow({head, shape.head_size}, plane.halves() + index);
  for (std::uint32_t first = 0; first < shape.head_size; first += Operand::group) {
    std::array<float, Operand::group> group;
    std::transform(head + first, head + first + group.size(), group.begin(), [](float number) {
      return std::clamp(number, -CachePlane::largest_q8_0, CachePlane::largest_q8_0);
    });
    const bool broken = std::ranges::any_of(group, [](float number) { return std::isnan(number); });
    const auto block = broken ? quant::Q8_0::Block{to_half(NAN), {}} : quant::Q8_0::encode(group);
    std::ranges::copy(block.levels, plane.levels() + index + first);
    plane.scales(shape)[(index + first) / Operand::group] = block.scale;
  }
}

/// The head as halves: where it lies, or else decoded into `room`.
inline const Half* load_head(const InstructionSet& set, const AttentionShape& shape, CachePlane plane,
                             std::size_t index, Half* room) {
  if (shape.cache_type == CacheType::f16) return plane.halves() + index;
  set.widen({plane.levels() + index, shape.head_size}, plane.scales(shape) + index / Operand::group, room);
  return room;
}

}  // namespace ntx::detail::cpu
