// The GPU's forms of an Operand.
#pragma once

#include "ntx/device/cuda/instructions.cuh"
#include "ntx/device/cuda/launch.cuh"
#include "ntx/device/cuda/quantized_row.cuh"
#include "ntx/device/cuda/sizes.hpp"
#include "ntx/device/operations.hpp"

namespace ntx::detail::cuda {

/// A product quantises a lone row by itself, up to this width, and likewise a few rows up to the next.
inline constexpr unsigned widest_vector = 1 << 15;
inline constexpr unsigned widest_few_vectors = 1 << 14;

inline __host__ __device__ bool has_panels(const Operand& operand) {
  if (operand.rows_a_matrix() == 1) return operand.width > widest_vector;
  return operand.grouped() || operand.rows > few_vectors || operand.width > widest_few_vectors;
}

/// Whether a QuantizedRow for each row follows its floats. Every block of a product would otherwise read and quantise
/// all of them, which for several rows takes as long as a small matrix does. It takes heads that whole warps store.
inline __host__ __device__ bool has_quantized_rows(const Operand& operand) {
  return operand.head_size > 0 && operand.head_size % Panel::columns == 0 && operand.rows > 1 && !has_panels(operand);
}

/// Up to this many rows, memory sets the pace of a product.
inline constexpr unsigned most_narrow_rows = 64;

/// Whether it has half panels in place of panels.
inline bool has_halves(const Operand& operand, const Stream& stream) {
  return (stream.hopper_products || operand.only_form == OperandForm::halves) &&
         operand.rows_a_matrix() > most_narrow_rows;
}

/// Whether a format that takes halves does so for this operand. Its rows of weights are copied 16 bytes at a time.
inline __host__ __device__ bool suits_halves(const Operand& operand) {
  return operand.rows_a_matrix() > most_narrow_rows && operand.width % 8 == 0;
}

/// A step is 128 columns, and has a panel for each eight rows.
struct PanelGrid {
  __device__ explicit PanelGrid(const Operand& operand)
      : per_step{blocks_for(operand.rows, Panel::rows)}, steps{blocks_for(operand.width, Panel::columns)} {}

  __device__ unsigned index(unsigned step, unsigned row) const { return step * per_step + row / Panel::rows; }

  unsigned per_step;
  unsigned steps;
};

struct Panels : PanelGrid {
  __device__ explicit Panels(const Operand& operand)
      : PanelGrid{operand},
        sums{reinterpret_cast<PanelSums*>(operand.values(operand.rows))},
        panels{reinterpret_cast<Panel*>(sums + steps * per_step)} {}

  PanelSums* sums;
  Panel* panels;
};

struct HalfPanels : PanelGrid {
  __device__ explicit HalfPanels(const Operand& operand)
      : PanelGrid{operand},
        panels{reinterpret_cast<HalfPanel*>(operand.values(operand.rows))},
        scales{reinterpret_cast<float*>(panels + steps * per_step)} {}

  HalfPanel* panels;
  float* scales;
};

/// Zeros past the width.
inline __device__ float4 load_four(const float* row, unsigned column, unsigned width) {
  if (column + 4 <= width && reinterpret_cast<std::uintptr_t>(row) % sizeof(float4) == 0)
    return *reinterpret_cast<const float4*>(row + column);
  const auto at = [&](unsigned index) { return index < width ? row[index] : 0; };
  return {at(column), at(column + 1), at(column + 2), at(column + 3)};
}

inline __device__ float gated(const Glu& glu, float gate, float up) {
  gate = glu.capped(gate);
  return __fdividef(gate, 1 + __expf(-glu.logit(gate))) * glu.up(up);
}

inline __device__ float4 gated_four(const Gating& gating, std::size_t row, unsigned column, unsigned width) {
  const float4 gate = load_four(gating.gate.data + row * gating.gate.stride, column, width);
  const float4 up = load_four(gating.up.data + row * gating.up.stride, column, width);
  const Glu& glu = gating.glu;
  return {gated(glu, gate.x, up.x), gated(glu, gate.y, up.y), gated(glu, gate.z, up.z), gated(glu, gate.w, up.w)};
}

/// The largest magnitude. It is compared as an integer, so that a NaN wins.
inline __device__ int largest_bits(const float4& values) {
  const auto size = [](float value) { return __float_as_int(value) & 0x7fffffff; };
  return max(max(size(values.x), size(values.y)), max(size(values.z), size(values.w)));
}

/// Four values as int8 levels, and the scale of their group.
struct Quantized {
  unsigned levels;
  float scale;
};

/// A whole warp calls it, and each eight lanes hold a group.
inline __device__ Quantized quantize(const float4& values) {
  const float scale = __int_as_float(max_over_lanes<8>(largest_bits(values))) * (1.0F / 127);
  const float inverse = scale > 1e-37F ? __fdividef(1, scale) : 0;
  // The addition rounds to a whole number, and leaves it in the low byte.
  const auto level = [inverse](float value) { return __float_as_uint(fmaf(value, inverse, 0x1.8p23F)); };
  return {__byte_perm(__byte_perm(level(values.x), level(values.y), 0x40),
                      __byte_perm(level(values.z), level(values.w), 0x40), 0x5410),
          scale};
}

inline __device__ int add_levels(int sum, unsigned levels) { return __dp4a(static_cast<int>(levels), 0x01010101, sum); }

/// For an operand that has_quantized_rows(). A whole warp calls it with one step's columns.
inline __device__ void store_quantized(const Operand& operand, unsigned row, unsigned column, const float4& values) {
  const auto [levels, scale] = quantize(values);
  const QuantizedRow to{reinterpret_cast<std::byte*>(operand.values(operand.rows)), operand.width, row};
  to.levels()[QuantizedRow::place_of(column / 4)] = levels;
  if (lane_index() % 8 == 0) to.scales()[column / Operand::group] = scale;
}

/// Stores four values of a row. A whole warp calls it with one step's columns; those past the width must be zero.
inline __device__ void store_operand(const Operand& operand, unsigned row, unsigned column, const float4& values) {
  if (column < operand.padded_width() && !(operand.only_form == OperandForm::integers && has_panels(operand)))
    *reinterpret_cast<float4*>(operand.values(row) + column) = values;
  if (has_quantized_rows(operand)) return store_quantized(operand, row, column, values);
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
