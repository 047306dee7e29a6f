// A format of one's own. decode() is all that it takes to run on both devices, and encode() lets ntx write it.
#pragma once

#include <algorithm>
#include <cmath>
#include <ntx/quant/format.hpp>

/// Four bits a value, with levels that lie closer together near zero, where most weights are.
struct Curved4 {
  static constexpr std::uint32_t id = 1004;  // Far from the types that GGUF has.
  static constexpr std::string_view name = "Curved4";
  static constexpr int block_values = 32;

  struct Block {
    ntx::Half peak;
    std::uint8_t codes[block_values / 2];
  };

  /// Rises from -1 to 1 over the 16 codes.
  NTX_HOST_DEVICE static constexpr float level(int code) {
    const int odd = 2 * code - 15;
    return static_cast<float>(odd * ((odd < 0 ? -odd : odd) + 17)) * (1.0F / 480);
  }

  NTX_HOST_DEVICE static float decode(const Block& block, int index) {
    return ntx::to_float(block.peak) * level(block.codes[index / 2] >> (index % 2 * 4) & 15);
  }

  static Block encode(std::span<const float, block_values> values) {
    float peak = 0;
    for (const float value : values) peak = std::max(peak, std::abs(value));
    Block block{ntx::to_half(peak), {}};
    for (int index = 0; index < block_values; ++index) {
      // The nearest level's code is the number of midpoints below the value.
      int code = 0;
      for (int below = 0; below < 15; ++below) code += values[index] > peak * (level(below) + level(below + 1)) / 2;
      block.codes[index / 2] |= code << (index % 2 * 4);
    }
    return block;
  }
};

static_assert(ntx::quant::Encodable<Curved4>);
