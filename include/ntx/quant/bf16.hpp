#pragma once

#include "ntx/quant/format.hpp"

namespace ntx::quant {

/// A float's range with 8 bits of precision.
struct BF16 {
  static constexpr std::uint32_t id = 30;
  static constexpr std::string_view name = "BF16";
  static constexpr int block_values = 1;

  using Block = BFloat16;

  NTX_HOST_DEVICE static float decode(const Block& block, int /*index*/) { return to_float(block); }
  static Block encode(std::span<const float, 1> values) { return to_bfloat16(values[0]); }
};

static_assert(Format<BF16> && sizeof(BF16::Block) == 2);

}  // namespace ntx::quant
