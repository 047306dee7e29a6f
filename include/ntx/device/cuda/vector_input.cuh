// How a block turns a row of activations, or a few, into int8 levels, and a lane's part of those.
#pragma once

#include "ntx/device/cuda/operand.cuh"
#include "ntx/device/cuda/unpack.cuh"

namespace ntx::detail::cuda {

inline constexpr unsigned vector_warps = 16;
inline constexpr unsigned vector_threads = vector_warps * warp_size;
/// A lane has two groups.
inline constexpr unsigned lane_columns = 2 * Operand::group;
static_assert(vector_threads * lane_columns == widest_vector);

/// An operand's recipe, with all that the host can work out done.
struct VectorInput {
  explicit VectorInput(const Operand& operand)
      : rows{operand.rows}, width{operand.width}, glu{operand.recipe.gating.glu} {
    const auto& [recipe, norm, gating] = operand.recipe;
    if (recipe == Recipe::Kind::gate) {
      set(recipe, gating.gate, gating.up);
    } else if (recipe == Recipe::Kind::normalize) {
      set(operand.recipe.divides() ? recipe : Recipe::Kind::none, norm.in, {const_cast<float*>(norm.weight)});
      source_rows = norm.source_rows;
      epsilon = norm.epsilon;
    } else if (has_quantized_rows(operand)) {
      is_quantized = true;
      const unsigned words = QuantizedRow::bytes(width) / sizeof(float);
      set(recipe, {operand.values(rows), rows, words, words}, {});
    } else {
      set(recipe, operand.floats(), {});
    }
  }

  const float* factors[2]{};  ///< The values and a norm's weights, or gate and up.
  unsigned strides[2]{};
  const std::uint32_t* source_rows = nullptr;
  unsigned rows;
  unsigned width;
  Recipe::Kind kind = Recipe::Kind::none;
  bool is_quantized = false;  ///< The first factor is then a QuantizedRow.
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

/// A thread's part of a row, on its way into a QuantizedRow. Its first loads start at once. The warps take the block's
/// `Rows` in turn, and those past the input's end are left as they are.
template <unsigned Rows>
class RowQuantizer {
  static constexpr unsigned threads = vector_threads / Rows;

 public:
  static __device__ unsigned own_row() { return threadIdx.x / warp_size % Rows; }

  __device__ RowQuantizer(const VectorInput& input, unsigned first_row)
      : input_{input},
        thread_{Rows == 1 ? threadIdx.x : threadIdx.x / warp_size / Rows * warp_size + lane_index()},
        fours_{Rows == 1 || own_row() < input.rows ? (is_quantized() ? input.strides[0] : input.width) / 4 : 0},
        left_{static_cast<int>(fours_ - thread_)} {
    unsigned row = Rows == 1 ? first_row : min(own_row(), input.rows - 1);
    if (input.source_rows != nullptr) row = input.source_rows[row];
#pragma unroll
    for (unsigned i = 0; i < 2; ++i)
      from_[i] = reinterpret_cast<const float4*>(input.factors[i] + std::size_t{row} * input.strides[i]) + thread_;
    input.kind == Recipe::Kind::none ? load<1>() : load<2>();
  }

  /// Leaves out a norm's division by the root mean square, and returns this thread's part of the sum of squares.
  __device__ float finish(const QuantizedRow& to) {
    if (is_quantized()) {
      pass_on(to);
      return 0;
    }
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
    unsigned* levels = to.levels() + QuantizedRow::place_of(thread_);
    float* scales = to.scales() + thread_ / 8;
    // Of the warp, which ends as one.
    for (int left = static_cast<int>(fours_ - warp_index() / Rows * warp_size);; load<factors>()) {
#pragma unroll
      for (unsigned i = 0; i < in_flight; i += factors) {
        if (left <= 0) return squares;
        const float4 a = loaded_[i];
        const float4 b = loaded_[i + factors - 1];
        const auto [own, scale] = quantize({value(a.x, b.x), value(a.y, b.y), value(a.z, b.z), value(a.w, b.w)});
        if (left_ > 0) *levels = own;
        if (left_ > 0 && thread_ % 8 == 0) *scales = scale;
        levels += threads;
        scales += threads / 8;
        left -= int{threads};
        left_ -= int{threads};
      }
      for (const float4*& from : from_) from += in_flight / factors * threads;
    }
  }

 private:
  static constexpr unsigned in_flight = Rows == 1 ? 8 : 16;

  __device__ bool is_quantized() const { return Rows > 1 && input_.is_quantized; }

  __device__ void pass_on(const QuantizedRow& to) const {
    constexpr unsigned turns = blocks_for(QuantizedRow::bytes(widest_few_vectors), threads * sizeof(float4));
    static_assert(turns <= in_flight);
#pragma unroll
    for (unsigned i = 0; i < turns && static_cast<int>(i * threads) < left_; ++i)
      reinterpret_cast<float4*>(to.levels())[i * threads + thread_] = loaded_[i];
  }

  template <unsigned Factors>
  __device__ void load() {
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      const unsigned skip = i / Factors * threads;
      loaded_[i] = static_cast<int>(skip) < left_ ? __ldcg(from_[i % Factors] + skip) : float4{};
    }
  }

  const VectorInput& input_;
  unsigned thread_;  // Among those of its row.
  unsigned fours_;
  int left_;  // Fours, from this thread's next on.
  const float4* from_[2];
  float4 loaded_[in_flight];
};

/// Keeps a value in a register, where the compiler would work it out again in every turn of a loop.
inline __device__ unsigned held(unsigned value) {
  return __shfl_sync(whole_warp, value, static_cast<int>(lane_index()));
}

/// A lane's two groups of each row of the activations.
template <Unpacked F, unsigned Rows>
class LaneActivations {
 public:
  /// It has `groups` of the quantised rows from `first_group` on, and `pair` counts their pairs. `row_offset` leads
  /// from a strip's start to that of the lane's row of weights.
  __device__ LaneActivations(std::byte* quantized, unsigned width, unsigned first_group, unsigned groups, unsigned pair,
                             unsigned row_offset) {
    constexpr unsigned distance = Group<F>::distance;
    const unsigned lead = pair / distance * 2 * distance + pair % distance;
    block_offset_ = held(row_offset + lead / Group<F>::per_block * unsigned{sizeof(typename F::Block)});
    lead_ = Group<F>::per_block <= 2 ? 0 : held(lead % Group<F>::per_block);
#pragma unroll
    for (unsigned twin = 0; twin < 2; ++twin) {
      const unsigned index = lead + twin * distance;
      inside_[twin] = index < groups;
#pragma unroll
      for (unsigned row = 0; row < Rows; ++row)
        own_[twin][row].load({quantized, width, row}, first_group + (inside_[twin] ? index : 0));
    }
  }

  __device__ void dot(SharedBytes strip, float (&totals)[Rows]) const {
    // The lane's own offset joins the skip, so that what is left is constant.
    const SharedBytes blocks{strip.aligned, strip.skip + block_offset_};
#pragma unroll
    for (unsigned twin = 0; twin < 2; ++twin) {
      const Group<F> weights{blocks, GroupIndex{lead_, twin}};
#pragma unroll
      for (unsigned row = 0; row < Rows; ++row) {
        const float sum = own_[twin][row].dot(weights);
        totals[row] = inside_[twin] ? fmaf(sum, own_[twin][row].scale, totals[row]) : totals[row];
      }
    }
  }

 private:
  struct OwnGroup {
    __device__ void load(const QuantizedRow& row, unsigned group) {
#pragma unroll
      for (unsigned half = 0; half < 2; ++half) {
        levels[half] = *reinterpret_cast<const Words<4>*>(row.half(2 * group + half));
        half_sums[half] = 0;
        for (const unsigned word : levels[half].word) half_sums[half] = add_levels(half_sums[half], word);
      }
      if constexpr (HasGroupDot<F>) Unpacker<F>::arrange(levels);
      scale = row.scales()[group];
      level_sum = static_cast<float>(half_sums[0] + half_sums[1]);
    }

    /// Leaves out its own scale.
    __device__ float dot(const Group<F>& weights) const {
      int dots[2] = {};
      if constexpr (HasGroupDot<F>) {
        dots[0] = weights.dot(levels, half_sums[0] + half_sums[1]);
      } else {
#pragma unroll
        for (unsigned half = 0; half < 2; ++half) {
          const Words<4> theirs = weights.template levels<4>(half, 0);
          int& dot = dots[Unpacker<F>::scales_halves ? half : 0];
          for (unsigned i = 0; i < 4; ++i) dot = add_dot(dot, theirs.word[i], levels[half].word[i]);
        }
      }
      float sum = weights.scale(0) * static_cast<float>(dots[0]);
      if constexpr (Unpacker<F>::scales_halves) sum = fmaf(weights.scale(1), static_cast<float>(dots[1]), sum);
      if constexpr (Unpacker<F>::has_offset) sum = fmaf(weights.offset(), level_sum, sum);
      if constexpr (HasMinimums<F>) {
        const int minimums =
            static_cast<int>(weights.minimum(0)) * half_sums[0] + static_cast<int>(weights.minimum(1)) * half_sums[1];
        sum = fmaf(weights.minimum_scale(), static_cast<float>(minimums), sum);
      }
      return sum;
    }

    Words<4> levels[2];
    float scale;
    float level_sum;
    int half_sums[2];
  };

  unsigned block_offset_;
  unsigned lead_;
  OwnGroup own_[2][Rows];
  bool inside_[2];
};

}  // namespace ntx::detail::cuda
