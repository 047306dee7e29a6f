#pragma once

#include "ntx/quant/format.hpp"

namespace ntx::quant {

/// Plain floats.
struct F32 {
  static constexpr std::uint32_t id = 0;
  static constexpr std::string_view name = "F32";
  static constexpr int block_values = 1;

  using Block = float;

  NTX_HOST_DEVICE static float decode(const Block& block, int /*index*/) { return block; }
  static Block encode(std::span<const float, 1> values) { return values[0]; }
};

static_assert(Format<F32> && sizeof(F32::Block) == 4);

}  // namespace ntx::quant
