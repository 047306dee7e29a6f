// Quantised weights times one row of activations, at the speed of memory.
//
// Each multiprocessor has one block. A warp keeps one strip of the activations in registers, and streams that strip of
// row after row through a ring of its own. While the rings first fill, the block follows the operand's recipe and
// quantises the result. The order of summation depends on the width alone.
#pragma once

#include <algorithm>

#include "ntx/device/cuda/operand.cuh"
#include "ntx/device/cuda/products.cuh"
#include "ntx/device/cuda/unpack.cuh"

namespace ntx::detail::cuda {

inline constexpr unsigned vector_warps = 16;
inline constexpr unsigned vector_threads = vector_warps * warp_size;
inline constexpr unsigned strip_columns = 2 * Operand::group * warp_size;
static_assert(vector_warps * strip_columns == widest_vector);

struct VectorShared {
  static constexpr unsigned ring_bytes = 90 * 1024;
  static constexpr unsigned most_sums = 2048;

  std::byte rings[ring_bytes];  ///< [slot][warp]. The quantised activations pass through its end.
  float sums[most_sums];        ///< [strip][row]
  float squares[vector_warps];
};

/// The activations on their way from the threads that quantise them to those that use them.
struct QuantizedRow {
  __device__ QuantizedRow(VectorShared& shared, unsigned width)
      : start{(VectorShared::ring_bytes - width - width / Operand::group * unsigned{sizeof(float)}) / 16 * 16},
        levels{reinterpret_cast<unsigned*>(shared.rings + start)},
        scales{reinterpret_cast<float*>(shared.rings + start + width)} {}

  unsigned start;
  unsigned* levels;
  float* scales;
};

/// Leaves out a norm's division by the root mean square, and returns this thread's part of the sum of squares.
template <Recipe::Kind Kind>
__device__ float quantize_row(const float* first, const float* second, unsigned width, const QuantizedRow& to) {
  constexpr unsigned in_flight = 4;
  float squares = 0;
  for (unsigned start = warp_index() * warp_size; start < width / 4; start += in_flight * vector_threads) {
    float4 firsts[in_flight] = {};
    float4 seconds[in_flight] = {};
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      const unsigned index = start + i * vector_threads + lane_index();
      if (index >= width / 4) continue;
      firsts[i] = __ldcg(reinterpret_cast<const float4*>(first) + index);
      if (Kind != Recipe::Kind::none) seconds[i] = __ldcg(reinterpret_cast<const float4*>(second) + index);
    }
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      if (start + i * vector_threads >= width / 4) break;
      const auto value = [&](float a, float b) {
        if (Kind == Recipe::Kind::normalize) squares = fmaf(a, a, squares);
        return Kind == Recipe::Kind::normalize ? a * b : Kind == Recipe::Kind::swiglu ? gated(a, b) : a;
      };
      const float4 a = firsts[i];
      const float4 b = seconds[i];
      const auto [levels, scale] = quantize({value(a.x, b.x), value(a.y, b.y), value(a.z, b.z), value(a.w, b.w)});
      const unsigned index = start + i * vector_threads + lane_index();
      if (index >= width / 4) continue;
      to.levels[index] = levels;
      if (index % 8 == 0) to.scales[index / 8] = scale;
    }
  }
  return squares;
}

inline __device__ float follow_recipe(const Operand& operand, const QuantizedRow& to) {
  const auto& [kind, norm, gating] = operand.recipe;
  if (kind == Recipe::Kind::normalize)
    return quantize_row<Recipe::Kind::normalize>(norm.source(0), norm.weight, operand.width, to);
  if (kind == Recipe::Kind::swiglu)
    return quantize_row<Recipe::Kind::swiglu>(gating.gate.data, gating.up.data, operand.width, to);
  return quantize_row<Recipe::Kind::none>(operand.values(0), nullptr, operand.width, to);
}

/// Keeps a value in a register, where the compiler would work it out again in every turn of a loop.
inline __device__ unsigned held(unsigned value) {
  return __shfl_sync(whole_warp, value, static_cast<int>(lane_index()));
}

/// A lane's two groups of a strip of the activations.
template <Unpacked F>
class LaneActivations {
 public:
  __device__ LaneActivations(const QuantizedRow& row, unsigned strip, unsigned width) {
    constexpr unsigned distance = Group<F>::distance;
    const unsigned lead = lane_index() / distance * 2 * distance + lane_index() % distance;
    block_offset_ = held(lead / Group<F>::per_block * unsigned{sizeof(typename F::Block)});
    lead_ = Group<F>::per_block == 1 ? 0 : held(lead % Group<F>::per_block);
#pragma unroll
    for (unsigned twin = 0; twin < 2; ++twin) {
      const unsigned index = strip * (strip_columns / Operand::group) + lead + twin * distance;
      inside_[twin] = index < width / Operand::group;
      const unsigned readable = inside_[twin] ? index : 0;
      int sum = 0;
#pragma unroll
      for (unsigned half = 0; half < 2; ++half) {
        levels_[twin][half] = reinterpret_cast<const Words<4>*>(row.levels)[2 * readable + half];
        for (const unsigned word : levels_[twin][half].word) sum = add_levels(sum, word);
      }
      scales_[twin] = row.scales[readable];
      sums_[twin] = static_cast<float>(sum);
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
#pragma unroll
      for (unsigned half = 0; half < 2; ++half) {
        const Words<4> levels = weights.template levels<4>(half, 0);
        int& dot = dots[Unpacker<F>::scales_halves ? half : 0];
        for (unsigned i = 0; i < 4; ++i)
          dot = __dp4a(static_cast<int>(levels.word[i]), static_cast<int>(levels_[twin][half].word[i]), dot);
      }
      float sum = weights.scale(0) * static_cast<float>(dots[0]);
      if constexpr (Unpacker<F>::scales_halves) sum = fmaf(weights.scale(1), static_cast<float>(dots[1]), sum);
      if constexpr (Unpacker<F>::has_offset) sum = fmaf(weights.offset(), sums_[twin], sum);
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
  bool inside_[2];
};

/// A warp's strip of every `row_step`th row of a tile, on its way through shared memory.
template <Unpacked F>
class StripRing {
 public:
  static constexpr unsigned strip_bytes = strip_columns / F::block_values * sizeof(typename F::Block);
  static constexpr unsigned slot_bytes = blocks_for(strip_bytes + most_skip<F>, 16) * 16;
  static constexpr unsigned slot_stride = vector_warps * slot_bytes;
  static constexpr unsigned depth = VectorShared::ring_bytes / slot_stride;
  static_assert(depth >= 2);

  __device__ StripRing(VectorShared& shared, const Tile<F>& tile, unsigned strip, unsigned first_row, unsigned row_step)
      : slots_{shared.rings + warp_index() * slot_bytes},
        own_{held(16 * lane_index())},
        next_{tile.bytes(first_row) + strip * strip_bytes + own_},
        step_{held(row_step * tile.row_bytes)},
        length_{static_cast<int>(min(strip_bytes, tile.row_bytes - strip * strip_bytes) - own_)},
        unfetched_{static_cast<int>(blocks_for(tile.rows - first_row, row_step))} {}

  __device__ void fetch(unsigned slot) {
    const unsigned skip = skip_of<F>(next_);
    const int end = unfetched_-- > 0 ? static_cast<int>(skip) + length_ : 0;
    std::byte* const to = slots_ + slot * slot_stride + own_;
    const std::byte* const from = next_ - skip;
#pragma unroll
    for (int at = 0; at < int{slot_bytes}; at += 16 * warp_size) {
      if (at < end) copy_async(to + at, from + at);
    }
    commit_copies();
    next_ += step_;
  }

  /// The oldest slot, which is `depth` fetches behind.
  __device__ SharedBytes await(unsigned slot) const {
    await_copies<depth - 1>();
    __syncwarp();
    return {slots_ + slot * slot_stride, skip_of<F>(next_ - depth * step_)};
  }

 private:
  std::byte* slots_;
  unsigned own_;  // This lane's first byte of a strip, which next_ and length_ count from.
  const std::byte* next_;
  unsigned step_;
  int length_;
  int unfetched_;
};

// Two blocks fit where launches overlap: this kernel's and the next one's.
template <Unpacked F>
__global__ void __launch_bounds__(vector_threads, 2)
    vector_product(const __grid_constant__ ProductList list, const __grid_constant__ Operand operand) {
  auto& shared = shared_memory<VectorShared>();
  const Tile<F> tile = find_tile<F>(list, blockIdx.x, operand.width);
  const unsigned strips = blocks_for(operand.width, strip_columns);
  const unsigned warp = warp_index();
  const unsigned strip = warp % strips;
  const unsigned row_step = vector_warps / strips;
  const unsigned first_row = warp < row_step * strips ? min(warp / strips, tile.rows) : tile.rows;

  using Ring = StripRing<F>;
  Ring ring{shared, tile, strip, first_row, row_step};
  const QuantizedRow quantized{shared, operand.width};
  unsigned slot = 0;
  for (; slot < min(Ring::depth, quantized.start / Ring::slot_stride); ++slot) ring.fetch(slot);

  await_turn();
  const float squares = sum_over_lanes(follow_recipe(operand, quantized));
  if (lane_index() == 0) shared.squares[warp] = squares;
  __syncthreads();
  const LaneActivations<F> activations{quantized, strip, operand.width};
  __syncthreads();
  for (; slot < Ring::depth; ++slot) ring.fetch(slot);

  slot = 0;
  for (unsigned row = first_row; row < tile.rows; row += row_step) {
    const float part = activations.dot(ring.await(slot));
    __syncwarp();
    ring.fetch(slot);
    slot = slot + 1 == Ring::depth ? 0 : slot + 1;
    const float sum = sum_over_lanes(part);
    if (lane_index() == 0) shared.sums[strip * tile.rows + row] = sum;
  }

  float factor = 1;
  if (operand.recipe.kind == Recipe::Kind::normalize) {
    const float total = sum_over_lanes<vector_warps>(shared.squares[threadIdx.x % vector_warps]);
    factor = rsqrtf(__fdividef(total, static_cast<float>(operand.width)) + operand.recipe.normalization.epsilon);
  }
  __syncthreads();
  for (unsigned row = threadIdx.x; row < tile.rows; row += vector_threads) {
    float sum = 0;
    for (unsigned s = 0; s < strips; ++s) sum += shared.sums[s * tile.rows + row];
    tile.store(row, 0, __fmul_rn(sum, factor));
  }
}

template <Unpacked F>
void multiply_vector(const Operand& operand, std::span<const Product> products, const Stream& stream) {
  const unsigned most_rows = VectorShared::most_sums / blocks_for(operand.width, strip_columns);
  const unsigned rows = ProductList{products, 1}.tiles;
  const unsigned blocks = blocks_for(rows, most_rows * stream.multiprocessors) * stream.multiprocessors;
  // Each product's last tile may be short, which must not cost another round of blocks.
  ProductList list{products, blocks_for(rows, blocks)};
  while (list.tiles > blocks && list.tile_rows < most_rows) list = {products, list.tile_rows + 1};
  launch<vector_product<F>>(stream, {list.tiles, vector_threads, sizeof(VectorShared)}, list, operand);
}

}  // namespace ntx::detail::cuda
