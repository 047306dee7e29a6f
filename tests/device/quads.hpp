#pragma once

#include "ntx/quant/format.hpp"

namespace ntx::test {

/// A custom format with only `decode`. Its blocks fit neither a vector nor a group.
struct Quads {
  static constexpr std::uint32_t id = 1000;
  static constexpr std::string_view name = "Quads";
  static constexpr int block_values = 4;

  struct Block {
    Half scale;
    std::int8_t levels[4];
  };

  NTX_HOST_DEVICE static float decode(const Block& block, int index) {
    return to_float(block.scale) * static_cast<float>(block.levels[index]);
  }
};

}  // namespace ntx::test
