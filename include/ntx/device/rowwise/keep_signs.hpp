#pragma once

#include "ntx/device/rowwise/team.hpp"
#include "ntx/device/shortlisting.hpp"

namespace ntx::detail {

/// Fills in the signs of consecutive rows of a matrix.
struct KeepSigns {
  Activations weights;
  std::uint32_t first_row = 0;
  Signs signs;

  std::uint32_t rows() const { return weights.rows; }
  static std::uint32_t parts() { return 1; }

  template <class Team>
  NTX_HOST_DEVICE void run(Team& team, std::uint32_t row, std::uint32_t /*part*/) const {
    constexpr std::uint32_t words = ColumnBits::columns / 32;
    const std::uint32_t place = first_row + row - signs.first;
    team.for_each(0, signs.chunks * words, [&](std::uint32_t word) {
      const float* const own = weights.row(row) + 32 * word;
      std::uint32_t bits = 0;
      for (std::uint32_t bit = 0; bit < 32; ++bit) bits |= static_cast<std::uint32_t>(own[bit] > 0) << bit;
      signs.at(place % signs.groups, word / words, place / signs.groups).words[word % words] = bits;
    });
  }
};

}  // namespace ntx::detail
