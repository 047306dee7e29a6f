// Finding the rows of a matrix that are likely to have the largest products with a vector, from one bit of each weight.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "ntx/core/token.hpp"
#include "ntx/device/operations.hpp"

namespace ntx::detail {

/// A bit for each of some columns, from the lowest bit of the first word on.
struct alignas(16) ColumnBits {
  static constexpr std::uint32_t columns = 128;

  std::uint32_t words[columns / 32];
};

/// Which weights are positive, in the rows from `first` on. Neighbours such as the digits are often likely together, so
/// the rows are dealt out to the groups in turn.
struct Signs {
  static constexpr std::uint32_t members = 32;  ///< Of a group.
  static constexpr std::uint32_t most_width = 16384;

  ColumnBits* bits = nullptr;  ///< [group][chunk][member]
  std::uint32_t first = 0;
  std::uint32_t groups = 0;
  std::uint32_t chunks = 0;  ///< In a row.

  NTX_HOST_DEVICE std::uint32_t row_of(std::uint32_t group, std::uint32_t member) const {
    return first + member * groups + group;
  }
  NTX_HOST_DEVICE ColumnBits& at(std::uint32_t group, std::uint32_t chunk, std::uint32_t member) const {
    return bits[(std::size_t{group} * chunks + chunk) * members + member];
  }
};

/// Some columns of a vector, in four bits each. With those, a product with signs is a weighted Hamming distance.
struct BitPlanes {
  static constexpr std::uint32_t count = 4;

  /// Levels span three times the root mean square each way. A trained model's few outliers say little about the token.
  NTX_HOST_DEVICE static float levels_a_unit(float squares, std::uint32_t width) {
    return 2.5F / sqrtf(squares / static_cast<float>(width));
  }
  /// NaN becomes 0.
  NTX_HOST_DEVICE static std::uint32_t level_of(float scaled) {
    return static_cast<std::uint32_t>(fminf(fmaxf(floorf(scaled) + 8, 0), 15));
  }

  ColumnBits planes[count];  ///< The lowest bit's first.
};

/// Picks from each group the row whose signs are nearest to a vector, or the first of several, and copies that row.
struct Shortlisting {
  Signs signs;
  const float* vector = nullptr;
  const float* factors = nullptr;  ///< For each of its values, or null.
  std::uint32_t end = 0;           ///< No row from here on is picked. Each group has one before it.
  const std::byte* matrix = nullptr;
  std::uint32_t row_bytes = 0;  ///< A multiple of 4.
  Token* picks = nullptr;       ///< [group]
  std::byte* copies = nullptr;  ///< [group][row_bytes]

  NTX_HOST_DEVICE std::uint32_t width() const { return signs.chunks * ColumnBits::columns; }
  NTX_HOST_DEVICE float value(std::uint32_t column) const {
    return factors != nullptr ? vector[column] * factors[column] : vector[column];
  }
};

}  // namespace ntx::detail
