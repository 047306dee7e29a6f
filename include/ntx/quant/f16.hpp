#pragma once

#include "ntx/quant/format.hpp"

namespace ntx::quant {

/// IEEE half precision.
struct F16 {
  static constexpr std::uint32_t id = 1;
  static constexpr std::string_view name = "F16";
  static constexpr int block_values = 1;

  using Block = Half;

  NTX_HOST_DEVICE static float decode(const Block& block, int /*index*/) { return to_float(block); }
  static Block encode(std::span<const float, 1> values) { return to_half(values[0]); }
};

static_assert(Format<F16> && sizeof(F16::Block) == 2);

}  // namespace ntx::quant
