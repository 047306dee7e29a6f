// A warp's part of a batch's product, on the int8 tensor cores and straight from the weights' blocks. RTX cards
// multiply int8 four times as fast as F16 with F32 sums.
#pragma once

#include "ntx/device/cuda/operand.cuh"
#include "ntx/device/cuda/weight_span.cuh"

namespace ntx::detail::cuda {

/// A lane's part of one step of some panels, read as it is needed.
struct LanePanels {
  __device__ uint4 levels(unsigned pair, unsigned n) const {
    return *reinterpret_cast<const uint4*>(panels[n].levels[pair][lane_index()]);
  }
  __device__ float4 scales(unsigned pair, unsigned n) const {
    return *reinterpret_cast<const float4*>(panels[n].scales[pair][lane_index() % 4]);
  }
  __device__ unsigned sum(unsigned n) const { return sums[n].sums[lane_index()]; }

  const Panel* panels;
  const PanelSums* sums;
};

/// `WeightTiles` * 16 rows of weights times `BatchTiles` panels.
///
/// Every dot product of 32 levels must be converted to a float and scaled twice, which would take longer than the
/// tensor cores do. So it starts from a bias that keeps it positive, and its bits are read as a subnormal float: one
/// FMA then applies the weights' scale and removes the bias, exactly. Scales that are powers of two can be too large
/// for that, but are exact with any float. Their dot products count in the last place of 0.75.
template <Unpacked F, unsigned WeightTiles, unsigned BatchTiles>
class WarpProduct {
 public:
  /// `rows` start at row lane / 4 of the warp's. `inputs` are like LanePanels. Calls `between` in each of its
  /// 2 * BatchTiles turns.
  template <unsigned Stride, class Inputs, class Between>
  __device__ void add_step(const LaneRows<Stride>& rows, unsigned step, const Inputs& inputs, const Between& between) {
    uint4 next_levels = inputs.levels(0, 0);
    float4 next_scales = inputs.scales(0, 0);
#pragma unroll
    for (unsigned pair = 0; pair < 2; ++pair) {
      Weights weights[2][WeightTiles];
#pragma unroll
      for (unsigned i = 0; i < 2 * WeightTiles; ++i)
        weights[i % 2][i / 2] = unpack(rows, i / 2, 4 * step + 2 * pair + i % 2);
#pragma unroll
      for (unsigned n = 0; n < BatchTiles; ++n) {
        const uint4 levels = next_levels;
        const float4 scales = next_scales;
        // No load moves across a copy, so these go ahead by hand.
        if (const unsigned next = pair * BatchTiles + n + 1; next < 2 * BatchTiles) {
          next_levels = inputs.levels(next / BatchTiles, next % BatchTiles);
          next_scales = inputs.scales(next / BatchTiles, next % BatchTiles);
        }
        between(pair * BatchTiles + n);
#pragma unroll
        for (unsigned m = 0; m < WeightTiles; ++m)
          add_group(sums_[m][n], weights[0][m], {levels.x, levels.y}, {scales.x, scales.y});
#pragma unroll
        for (unsigned m = 0; m < WeightTiles; ++m)
          add_group(sums_[m][n], weights[1][m], {levels.z, levels.w}, {scales.z, scales.w});
      }
    }
    if constexpr (Unpacker<F>::has_offset) add_offsets(rows, step, inputs);
  }

  /// Calls `use(row of weights, row of the batch, sum)` for each of this lane's sums.
  template <class Use>
  __device__ void for_each_sum(const Use& use) const {
#pragma unroll
    for (unsigned n = 0; n < BatchTiles; ++n) {
#pragma unroll
      for (unsigned i = 0; i < 4 * WeightTiles; ++i) {
        use(i / 2 * 8 + lane_index() / 4, 8 * n + lane_index() % 4 * 2 + i % 2,
            __fmul_rn(sums_[i / 4][n][i % 4], 1 / sum_unit));
      }
    }
  }

 private:
  static constexpr bool powers = ScalesByPowers<F>;
  static constexpr int dot_bias = powers ? 0x3f400000 : 1 << 19;  // Above 32 * 128 * 127.
  static constexpr float scale_unit = powers ? 1 : 0x1p100F;      // As much of 2^149 as the largest scale has room for.
  static constexpr float sum_unit = powers ? 0x1p-24F : 0x1p-49F;
  static constexpr bool halves = Unpacker<F>::scales_halves;
  /// A group's second dot product is that of its second half, or of its minimums as if they were levels.
  static constexpr bool two_dots = halves || HasMinimums<F>;
  static_assert(!halves || !HasMinimums<F>);

  /// One group of a tile, whose rows quad and quad + 8 this lane has.
  struct Weights {
    unsigned levels[4];    // [half][row]
    unsigned minimums[4];  // [half][row]
    float scales[2][2];    // [dot product][row]
    float unbias[2];
  };

  template <unsigned Stride>
  static __device__ Weights unpack(const LaneRows<Stride>& rows, unsigned tile, unsigned index) {
    Weights out;
#pragma unroll
    for (unsigned r = 0; r < 2; ++r) {
      const Group<F> group{rows[2 * tile + r], index};
#pragma unroll
      for (unsigned half = 0; half < 2; ++half) {
        out.levels[2 * half + r] = group.template levels<1>(half, lane_index() % 4).word[0];
        out.scales[half][r] = group.scale(half, scale_unit);
        if constexpr (HasMinimums<F>) out.minimums[2 * half + r] = group.minimum(half) * 0x01010101U;
      }
      if constexpr (HasMinimums<F>) out.scales[1][r] = group.minimum_scale(scale_unit);
      out.unbias[r] = multiply_subnormal(two_dots ? -out.scales[0][r] - out.scales[1][r] : -out.scales[0][r],
                                         __int_as_float(dot_bias));
    }
    return out;
  }

  static __device__ void add_group(float (&sums)[4], const Weights& weights, uint2 levels, float2 scales) {
    int dots[2][4];
    if constexpr (halves) {
      mma_int8(dots[0], weights.levels[0], weights.levels[1], levels.x, dot_bias);
      mma_int8(dots[1], weights.levels[2], weights.levels[3], levels.y, dot_bias);
    } else {
      mma_int8(dots[0], weights.levels, levels.x, levels.y, dot_bias);
      if constexpr (HasMinimums<F>) mma_int8(dots[1], weights.minimums, levels.x, levels.y, dot_bias);
    }
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      float dot = fma_subnormal(__int_as_float(dots[0][i]), weights.scales[0][i / 2], weights.unbias[i / 2]);
      if constexpr (two_dots) dot = fma_subnormal(__int_as_float(dots[1][i]), weights.scales[1][i / 2], dot);
      sums[i] = fmaf(dot, i % 2 == 0 ? scales.x : scales.y, sums[i]);
    }
  }

  /// Offsets times the groups' sums are a small matrix product of their own.
  template <unsigned Stride, class Inputs>
  __device__ void add_offsets(const LaneRows<Stride>& rows, unsigned step, const Inputs& inputs) {
    unsigned offsets[2 * WeightTiles];
#pragma unroll
    for (unsigned r = 0; r < 2 * WeightTiles; ++r)
      offsets[r] = to_tf32(Group<F>{rows[r], 4 * step + lane_index() % 4}.offset() * sum_unit);
#pragma unroll
    for (unsigned n = 0; n < BatchTiles; ++n) {
      const unsigned sum = inputs.sum(n);
#pragma unroll
      for (unsigned m = 0; m < WeightTiles; ++m) mma_tf32(sums_[m][n], offsets[2 * m], offsets[2 * m + 1], sum);
    }
  }

  float sums_[WeightTiles][BatchTiles][4] = {};
};

}  // namespace ntx::detail::cuda
