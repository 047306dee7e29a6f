// The GPU's forms of an Operand.
#pragma once

#include "ntx/device/cuda/instructions.cuh"
#include "ntx/device/cuda/launch.cuh"
#include "ntx/device/cuda/sizes.hpp"
#include "ntx/device/operations.hpp"

namespace ntx::detail::cuda {

/// A product quantises a lone row by itself, up to this width.
inline constexpr unsigned widest_vector = 1 << 15;

inline __host__ __device__ bool has_panels(const Operand& operand) {
  return operand.rows > 1 || operand.width > widest_vector;
}

/// A step is 128 columns, and has a panel for each eight rows.
struct Panels {
  __device__ explicit Panels(const Operand& operand)
      : per_step{blocks_for(operand.rows, Panel::rows)},
        steps{blocks_for(operand.width, Panel::columns)},
        sums{reinterpret_cast<PanelSums*>(operand.values(operand.rows))},
        panels{reinterpret_cast<Panel*>(sums + steps * per_step)} {}

  __device__ unsigned index(unsigned step, unsigned row) const { return step * per_step + row / Panel::rows; }

  unsigned per_step;
  unsigned steps;
  PanelSums* sums;
  Panel* panels;
};

/// SwiGLU.
inline __device__ float gated(float gate, float up) { return __fdividef(gate, 1 + __expf(-gate)) * up; }

/// Four values as int8 levels, and the scale of their group.
struct Quantized {
  unsigned levels;
  float scale;
};

/// A whole warp calls it, and each eight lanes hold a group.
inline __device__ Quantized quantize(const float4& values) {
  // Compared as integers, so that a NaN wins and spreads to the result.
  const auto size = [](float value) { return __float_as_int(value) & 0x7fffffff; };
  const int largest = max_over_lanes<8>(max(max(size(values.x), size(values.y)), max(size(values.z), size(values.w))));
  const float scale = __int_as_float(largest) * (1.0F / 127);
  const float inverse = scale > 1e-37F ? __fdividef(1, scale) : 0;
  // The addition rounds to a whole number, and leaves it in the low byte.
  const auto level = [inverse](float value) { return __float_as_uint(fmaf(value, inverse, 0x1.8p23F)); };
  return {__byte_perm(__byte_perm(level(values.x), level(values.y), 0x40),
                      __byte_perm(level(values.z), level(values.w), 0x40), 0x5410),
          scale};
}

inline __device__ int add_levels(int sum, unsigned levels) { return __dp4a(static_cast<int>(levels), 0x01010101, sum); }

/// Stores four values of a row. A whole warp calls it with one step's columns; those past the width must be zero.
inline __device__ void store_operand(const Operand& operand, unsigned row, unsigned column, const float4& values) {
  if (column < operand.padded_width()) *reinterpret_cast<float4*>(operand.values(row) + column) = values;
  const Panels all{operand};
  const unsigned step = column / Panel::columns;
  if (!has_panels(operand) || step >= all.steps) return;

  const auto [levels, scale] = quantize(values);
  const int sum = sum_over_lanes<8>(add_levels(0, levels));
  const unsigned lane = lane_index();
  const unsigned group = lane / 8;
  Panel& panel = all.panels[all.index(step, row)];
  panel.levels[group / 2][row % 8 * 4 + lane % 4][lane / 4 % 4] = levels;
  if (lane % 8 != 0) return;
  panel.scales[group / 2][row % 8 / 2][group % 2 * 2 + row % 2] = scale;
  all.sums[all.index(step, row)].sums[row % 8 * 4 + group] = to_tf32(scale * static_cast<float>(sum));
}

}  // namespace ntx::detail::cuda
