// The 8-bit form of the activations, which follows the floats in an operand's storage.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ntx/device/operations.hpp"

namespace ntx::detail::cpu {

/// Eight groups of one row. A value is its level times its group's scale; groups past the row's end are all zeros.
struct alignas(32) Strip {
  static constexpr std::uint32_t groups = 8;
  static constexpr std::uint32_t values = groups * Operand::group;

  std::int8_t levels[values];         ///< From -127 to 127, in the order that the instruction set likes.
  float scales[groups];               ///< Not finite if a value of the group is not.
  float sums[groups];                 ///< Of a group's levels, for formats with an offset.
  std::int16_t half_sums[groups][2];  ///< Of each 16 levels.
};

inline std::uint32_t strips_per_row(std::uint32_t width) { return (width + Strip::values - 1) / Strip::values; }

/// From one strip of a row to its next.
inline std::size_t strip_stride(const Operand& operand) {
  return operand.rows_before + operand.rows + operand.rows_after;
}

/// The strips at one place in every row lie together, since a kernel applies a piece of weights to many rows.
inline Strip* strips_at(const Operand& operand, std::uint32_t index) {
  return reinterpret_cast<Strip*>(operand.values(operand.rows + operand.rows_after)) + index * strip_stride(operand) +
         operand.rows_before;
}

inline std::uint64_t operand_bytes(std::uint32_t rows, std::uint32_t width) {
  const Operand shape{nullptr, rows, width};
  return rows * (shape.padded_width() * sizeof(float) + strips_per_row(width) * sizeof(Strip));
}

}  // namespace ntx::detail::cpu
