// The GPU's forms of an Operand.
#pragma once

#include "ntx/device/cuda/launch.cuh"
#include "ntx/device/cuda/sizes.hpp"
#include "ntx/device/operations.hpp"

namespace ntx::detail::cuda {

/// Goes with 16 int8 levels. The sum lets a weight's offset be applied once for all of them.
struct alignas(8) RunScale {
  float scale;
  float sum;  ///< scale * the sum of the levels
};

inline __device__ std::int8_t* levels_of(const Operand& operand, unsigned row) {
  return reinterpret_cast<std::int8_t*>(operand.values(operand.rows)) + row * operand.padded_width();
}

inline __device__ RunScale* scales_of(const Operand& operand, unsigned row) {
  return reinterpret_cast<RunScale*>(levels_of(operand, operand.rows)) + row * (operand.padded_width() / 16);
}

/// Stores four values of a row. A whole warp calls it, with consecutive columns; those past the width must be zero.
inline __device__ void store_operand(const Operand& operand, unsigned row, unsigned column, const float (&values)[4]) {
  const bool inside = column < operand.padded_width();
  if (inside) *reinterpret_cast<float4*>(operand.values(row) + column) = {values[0], values[1], values[2], values[3]};
  if (operand.rows > most_vector_rows) return;

  // Compared as integers, so that a NaN wins and spreads to the result.
  int largest = 0;
  for (const float value : values) largest = max(largest, __float_as_int(value) & 0x7fffffff);
  for (int lanes = 1; lanes < 8; lanes *= 2) largest = max(largest, __shfl_xor_sync(whole_warp, largest, lanes));
  const float scale = __int_as_float(largest) / 127;
  const float inverse = scale > 1e-37F ? 1 / scale : 0;

  unsigned packed = 0;
  int sum = 0;
  for (int i = 0; i < 4; ++i) {
    const int level = __float2int_rn(values[i] * inverse);
    packed |= (level & 0xffU) << (8 * i);
    sum += level;
  }
  for (int lanes = 1; lanes < 4; lanes *= 2) sum += __shfl_xor_sync(whole_warp, sum, lanes);
  if (!inside) return;
  *reinterpret_cast<unsigned*>(levels_of(operand, row) + column) = packed;
  if (column % 16 == 0) scales_of(operand, row)[column / 16] = {scale, scale * static_cast<float>(sum)};
}

}  // namespace ntx::detail::cuda
