// How a block turns one row of activations into int8 levels, and a lane's part of those.
#pragma once

#include "ntx/device/cuda/operand.cuh"
#include "ntx/device/cuda/unpack.cuh"

namespace ntx::detail::cuda {

inline constexpr unsigned vector_warps = 16;
inline constexpr unsigned vector_threads = vector_warps * warp_size;
/// A lane has two groups.
inline constexpr unsigned lane_columns = 2 * Operand::group;
static_assert(vector_threads * lane_columns == widest_vector);

/// In shared memory, on the way from the threads that quantise to those that multiply.
class QuantizedRow {
 public:
  static unsigned bytes(unsigned width) { return levels_bytes(width) + blocks_for(width / Operand::group, 4) * 16; }

  __device__ QuantizedRow(std::byte* memory, unsigned width)
      : levels_{reinterpret_cast<unsigned*>(memory)}, scales_{reinterpret_cast<float*>(memory + levels_bytes(width))} {}

  /// Lanes read pieces of 16 bytes that lie 64 apart, which would be in the same banks. This moves each within its 64.
  static __device__ unsigned place_of(unsigned word) { return word ^ (word / 32 % 4 * 4); }

  __device__ unsigned* levels() const { return levels_; }
  __device__ Words<4> half(unsigned index) const {
    return *reinterpret_cast<const Words<4>*>(levels_ + place_of(4 * index));
  }
  __device__ float* scales() const { return scales_; }

 private:
  static __host__ __device__ unsigned levels_bytes(unsigned width) { return blocks_for(width, 64) * 64; }

  unsigned* levels_;
  float* scales_;
};

/// An operand's recipe, with all that the host can work out done.
struct VectorInput {
  explicit VectorInput(const Operand& operand) : width{operand.width}, glu{operand.recipe.gating.glu} {
    const auto& [recipe, norm, gating] = operand.recipe;
    if (recipe == Recipe::Kind::gate) {
      set(recipe, gating.gate, gating.up);
    } else if (recipe == Recipe::Kind::normalize) {
      set(operand.recipe.divides() ? recipe : Recipe::Kind::none, norm.in, {const_cast<float*>(norm.weight)});
      source_rows = norm.source_rows;
      epsilon = norm.epsilon;
    } else {
      set(recipe, operand.floats(), {});
    }
  }

  const float* factors[2]{};  ///< The values and a norm's weights, or gate and up.
  unsigned strides[2]{};
  const std::uint32_t* source_rows = nullptr;
  unsigned width;
  Recipe::Kind kind = Recipe::Kind::none;
  float epsilon = 0;
  Glu glu;

 private:
  void set(Recipe::Kind own, const Activations& first, const Activations& second) {
    kind = own;
    factors[0] = first.data;
    factors[1] = second.data;
    strides[0] = first.stride;
    strides[1] = second.stride;
  }
};

/// A thread's part of a row, on its way into a QuantizedRow. Its first loads start at once.
class RowQuantizer {
 public:
  __device__ RowQuantizer(const VectorInput& input, unsigned row)
      : input_{input}, left_{static_cast<int>(input.width / 4 - threadIdx.x)} {
    if (input.source_rows != nullptr) row = input.source_rows[row];
#pragma unroll
    for (unsigned i = 0; i < 2; ++i)
      from_[i] = reinterpret_cast<const float4*>(input.factors[i] + std::size_t{row} * input.strides[i]) + threadIdx.x;
    input.kind == Recipe::Kind::none ? load<1>() : load<2>();
  }

  /// Leaves out a norm's division by the root mean square, and returns this thread's part of the sum of squares.
  __device__ float finish(const QuantizedRow& to) {
    if (input_.kind == Recipe::Kind::none) return finish<Recipe::Kind::none>(to);
    if (input_.kind == Recipe::Kind::gate) return finish<Recipe::Kind::gate>(to);
    return finish<Recipe::Kind::normalize>(to);
  }

  template <Recipe::Kind Kind>
  __device__ float finish(const QuantizedRow& to) {
    constexpr unsigned factors = Kind == Recipe::Kind::none ? 1 : 2;
    float squares = 0;
    const auto value = [&](float a, float b) {
      if (Kind == Recipe::Kind::normalize) squares = fmaf(a, a, squares);
      return Kind == Recipe::Kind::normalize ? a * b : Kind == Recipe::Kind::gate ? gated(input_.glu, a, b) : a;
    };
    unsigned* levels = to.levels() + QuantizedRow::place_of(threadIdx.x);
    float* scales = to.scales() + threadIdx.x / 8;
    // Of the warp, which ends as one.
    for (int left = static_cast<int>(input_.width / 4 - warp_index() * warp_size);; load<factors>()) {
#pragma unroll
      for (unsigned i = 0; i < in_flight; i += factors) {
        if (left <= 0) return squares;
        const float4 a = loaded_[i];
        const float4 b = loaded_[i + factors - 1];
        const auto [own, scale] = quantize({value(a.x, b.x), value(a.y, b.y), value(a.z, b.z), value(a.w, b.w)});
        if (left_ > 0) *levels = own;
        if (left_ > 0 && threadIdx.x % 8 == 0) *scales = scale;
        levels += vector_threads;
        scales += vector_threads / 8;
        left -= int{vector_threads};
        left_ -= int{vector_threads};
      }
      for (const float4*& from : from_) from += in_flight / factors * vector_threads;
    }
  }

 private:
  static constexpr unsigned in_flight = 8;

  template <unsigned Factors>
  __device__ void load() {
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      const unsigned skip = i / Factors * vector_threads;
      loaded_[i] = static_cast<int>(skip) < left_ ? __ldcg(from_[i % Factors] + skip) : float4{};
    }
  }

  const VectorInput& input_;
  int left_;  // Fours, from this thread's next on.
  const float4* from_[2];
  float4 loaded_[in_flight];
};

/// Keeps a value in a register, where the compiler would work it out again in every turn of a loop.
inline __device__ unsigned held(unsigned value) {
  return __shfl_sync(whole_warp, value, static_cast<int>(lane_index()));
}

/// A lane's two groups of the activations.
template <Unpacked F>
class LaneActivations {
 public:
  /// It has `groups` of `row` from `first_group` on, and `pair` counts their pairs. `row_offset` leads from a strip's
  /// start to that of the lane's row of weights.
  __device__ LaneActivations(const QuantizedRow& row, unsigned first_group, unsigned groups, unsigned pair,
                             unsigned row_offset) {
    constexpr unsigned distance = Group<F>::distance;
    const unsigned lead = pair / distance * 2 * distance + pair % distance;
    block_offset_ = held(row_offset + lead / Group<F>::per_block * unsigned{sizeof(typename F::Block)});
    lead_ = Group<F>::per_block <= 2 ? 0 : held(lead % Group<F>::per_block);
#pragma unroll
    for (unsigned twin = 0; twin < 2; ++twin) {
      const unsigned index = lead + twin * distance;
      inside_[twin] = index < groups;
      const unsigned readable = first_group + (inside_[twin] ? index : 0);
#pragma unroll
      for (unsigned half = 0; half < 2; ++half) {
        levels_[twin][half] = row.half(2 * readable + half);
        int sum = 0;
        for (const unsigned word : levels_[twin][half].word) sum = add_levels(sum, word);
        half_sums_[twin][half] = sum;
      }
      if constexpr (HasGroupDot<F>) Unpacker<F>::arrange(levels_[twin]);
      scales_[twin] = row.scales()[readable];
      sums_[twin] = static_cast<float>(half_sums_[twin][0] + half_sums_[twin][1]);
    }
  }

  __device__ float dot(SharedBytes strip) const {
    // The lane's own offset joins the skip, so that what is left is constant.
    const SharedBytes blocks{strip.aligned, strip.skip + block_offset_};
    float total = 0;
#pragma unroll
    for (unsigned twin = 0; twin < 2; ++twin) {
      const Group<F> weights{blocks, GroupIndex{lead_, twin}};
      int dots[2] = {};
      if constexpr (HasGroupDot<F>) {
        dots[0] = weights.dot(levels_[twin], half_sums_[twin][0] + half_sums_[twin][1]);
      } else {
#pragma unroll
        for (unsigned half = 0; half < 2; ++half) {
          const Words<4> levels = weights.template levels<4>(half, 0);
          int& dot = dots[Unpacker<F>::scales_halves ? half : 0];
          for (unsigned i = 0; i < 4; ++i) dot = add_dot(dot, levels.word[i], levels_[twin][half].word[i]);
        }
      }
      float sum = weights.scale(0) * static_cast<float>(dots[0]);
      if constexpr (Unpacker<F>::scales_halves) sum = fmaf(weights.scale(1), static_cast<float>(dots[1]), sum);
      if constexpr (Unpacker<F>::has_offset) sum = fmaf(weights.offset(), sums_[twin], sum);
      if constexpr (HasMinimums<F>) {
        const int minimums = static_cast<int>(weights.minimum(0)) * half_sums_[twin][0] +
                             static_cast<int>(weights.minimum(1)) * half_sums_[twin][1];
        sum = fmaf(weights.minimum_scale(), static_cast<float>(minimums), sum);
      }
      total = inside_[twin] ? fmaf(sum, scales_[twin], total) : total;
    }
    return total;
  }

 private:
  unsigned block_offset_;
  unsigned lead_;
  Words<4> levels_[2][2];
  float scales_[2];
  float sums_[2];
  int half_sums_[2][2];
  bool inside_[2];
};

}  // namespace ntx::detail::cuda
