// Attention in three steps: rotate and store; attend to one split of the context; merge the splits.
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <cfloat>

#include "launchers.hpp"
#include "ntx/device/cuda/operand.cuh"

namespace ntx::detail::cuda {
namespace {

constexpr unsigned attention_threads = 128;
constexpr unsigned cells_in_flight = 4;  // For each team of lanes.
constexpr unsigned fewest_cells_a_split = 32;
constexpr unsigned most_splits = 64;

/// What one block leaves in the scratch: a weighted sum of values, with weights exp(score - greatest).
struct Partial {
  float* sum;
  float& greatest;
  float& weight;
};

__device__ Partial partial_of(const Attention& op, unsigned row, unsigned head, unsigned split, unsigned splits) {
  const unsigned size = op.shape.head_size;
  float* data =
      reinterpret_cast<float*>(op.scratch) + ((std::size_t{row} * op.shape.heads + head) * splits + split) * (size + 4);
  return {data, data[size], data[size + 1]};
}

__device__ Half saturate(float value) {
  return {__half_as_ushort(__float2half_rn(fabsf(value) > 65504 ? copysignf(65504, value) : value))};
}

// A block has one head of a row's queries, keys or values, and a thread has two numbers of it.
__global__ void rotate_and_store(const Attention op) {
  const AttentionShape& shape = op.shape;
  const unsigned row = blockIdx.x;
  const unsigned head = blockIdx.y;
  const unsigned pair = threadIdx.x;
  const bool is_value = head >= shape.heads + shape.kv_heads;
  const bool rotates = !is_value && pair < shape.rotated_pairs;
  const bool halves = rotates && shape.pairing == RopePairing::halves;
  const unsigned first = halves ? pair : 2 * pair;
  const unsigned second = first + (halves ? shape.rotated_pairs : 1);

  float* data = op.qkv.data + std::size_t{row} * op.qkv.stride + head * shape.head_size;
  float x = data[first];
  float y = data[second];
  if (rotates) {
    const Rotation turn = op.rotations[row * shape.rotated_pairs + pair];
    const float turned = x * turn.cos - y * turn.sin;
    y = x * turn.sin + y * turn.cos;
    x = turned;
  }
  if (head < shape.heads) {
    data[first] = x;
    data[second] = y;
    return;
  }
  const std::size_t kv_head = (head - shape.heads) % shape.kv_heads;
  Half* cell = (is_value ? op.values : op.keys) + (kv_head * shape.cells + op.views[row].cell) * shape.head_size;
  cell[first] = saturate(x);
  cell[second] = saturate(y);
}

// A team of `team_lanes` lanes takes a cell, with `Width` numbers of the head in each lane. Teams keep a running
// softmax each, and merge through shared memory.
template <unsigned Width>
__global__ void __launch_bounds__(attention_threads) attend_split(const Attention op, unsigned team_lanes) {
  struct alignas(Width * sizeof(Half)) Pack {
    Half numbers[Width];
  };
  const AttentionShape& shape = op.shape;
  const unsigned row = blockIdx.x / shape.heads;
  const unsigned head = blockIdx.x % shape.heads;
  const unsigned teams = attention_threads / team_lanes;
  const unsigned team = threadIdx.x / team_lanes;
  const bool active = threadIdx.x % team_lanes * Width < shape.head_size;
  const unsigned column = active ? threadIdx.x % team_lanes * Width : 0;

  const RowView view = op.views[row];
  const unsigned span = blocks_for(view.visible(), gridDim.y);
  const unsigned end = min(view.visible(), (blockIdx.y + 1) * span);
  const std::size_t kv_head = head / (shape.heads / shape.kv_heads);
  const std::size_t head_start = kv_head * shape.cells * shape.head_size + column;

  float query[Width];
  const float* queries = op.qkv.data + std::size_t{row} * op.qkv.stride + head * shape.head_size + column;
  const float scale = active ? rsqrtf(static_cast<float>(shape.head_size)) : 0;
  for (unsigned i = 0; i < Width; ++i) query[i] = queries[i] * scale;

  float sum[Width] = {};
  float greatest = -FLT_MAX;
  float weight = 0;
  for (unsigned first = blockIdx.y * span; first < end; first += teams * cells_in_flight) {
    Pack keys[cells_in_flight];
    Pack values[cells_in_flight];
#pragma unroll
    for (unsigned c = 0; c < cells_in_flight; ++c) {
      const std::size_t cell = op.cell_list[view.entry(min(first + c * teams + team, end - 1))];
      keys[c] = *reinterpret_cast<const Pack*>(op.keys + head_start + cell * shape.head_size);
      values[c] = *reinterpret_cast<const Pack*>(op.values + head_start + cell * shape.head_size);
    }
#pragma unroll
    for (unsigned c = 0; c < cells_in_flight; ++c) {
      float score = 0;
      for (unsigned i = 0; i < Width; ++i) score = fmaf(query[i], to_float(keys[c].numbers[i]), score);
      for (unsigned lanes = 1; lanes < team_lanes; lanes *= 2) score += __shfl_xor_sync(whole_warp, score, lanes);
      if (first + c * teams + team >= end) continue;
      const float new_greatest = fmaxf(greatest, score);
      const float fade = __expf(greatest - new_greatest);
      const float share = __expf(score - new_greatest);
      for (unsigned i = 0; i < Width; ++i) sum[i] = fmaf(share, to_float(values[c].numbers[i]), sum[i] * fade);
      weight = fmaf(weight, fade, share);
      greatest = new_greatest;
    }
  }

  __shared__ float team_sums[attention_threads * Width];
  __shared__ float team_greatest[attention_threads];
  __shared__ float team_weights[attention_threads];
  for (unsigned i = 0; i < Width; ++i) team_sums[threadIdx.x * Width + i] = sum[i];
  if (threadIdx.x % team_lanes == 0) {
    team_greatest[team] = greatest;
    team_weights[team] = weight;
  }
  __syncthreads();

  for (unsigned t = 0; t < teams; ++t) greatest = fmaxf(greatest, team_greatest[t]);
  const Partial partial = partial_of(op, row, head, blockIdx.y, gridDim.y);
  for (unsigned i = threadIdx.x; i < shape.head_size; i += attention_threads) {
    float total = 0;
    float total_weight = 0;
    for (unsigned t = 0; t < teams; ++t) {
      const float fade = __expf(team_greatest[t] - greatest);
      total = fmaf(fade, team_sums[t * team_lanes * Width + i], total);
      total_weight = fmaf(fade, team_weights[t], total_weight);
    }
    partial.sum[i] = total;
    if (i != 0) continue;
    partial.greatest = greatest;
    partial.weight = total_weight;
  }
}

__global__ void __launch_bounds__(attention_threads)
    merge_splits(const Attention op, const Operand out, unsigned splits) {
  const unsigned row = blockIdx.x;
  const unsigned column = (blockIdx.y * attention_threads + threadIdx.x) * 4;
  float values[4] = {};
  if (column < out.width) {
    const unsigned head = column / op.shape.head_size;
    float greatest = -FLT_MAX;
#pragma unroll 8
    for (unsigned s = 0; s < splits; ++s) greatest = fmaxf(greatest, partial_of(op, row, head, s, splits).greatest);
    float weight = 0;
#pragma unroll 8
    for (unsigned s = 0; s < splits; ++s) {
      const Partial partial = partial_of(op, row, head, s, splits);
      const float4 sum = *reinterpret_cast<const float4*>(partial.sum + column % op.shape.head_size);
      const float fade = __expf(partial.greatest - greatest);
      values[0] = fmaf(fade, sum.x, values[0]);
      values[1] = fmaf(fade, sum.y, values[1]);
      values[2] = fmaf(fade, sum.z, values[2]);
      values[3] = fmaf(fade, sum.w, values[3]);
      weight = fmaf(fade, partial.weight, weight);
    }
    for (float& value : values) value /= weight;
  }
  store_operand(out, row, column, values);
}

}  // namespace

void attend(const Attention& attention, const Operand& out, cudaStream_t stream) {
  const AttentionShape& shape = attention.shape;
  if (!takes_heads_of(shape.head_size)) throw DeviceError{concat("the GPU cannot take heads of ", shape.head_size)};
  launch(rotate_and_store, {{out.rows, shape.heads + 2 * shape.kv_heads}, shape.head_size / 2, stream}, attention);

  const unsigned tasks = out.rows * shape.heads;
  const unsigned splits = std::max(
      1U, std::min({blocks_for(attention.most_visible, fewest_cells_a_split), attention_blocks / tasks, most_splits}));
  const unsigned width = shape.head_size % 8 == 0 ? 8 : 4;
  launch(width == 8 ? attend_split<8> : attend_split<4>, {{tasks, splits}, attention_threads, stream}, attention,
         std::bit_ceil(shape.head_size / width));

  const dim3 blocks{out.rows, blocks_for(out.padded_width(), attention_threads * 4)};
  launch(merge_splits, {blocks, attention_threads, stream}, attention, out, splits);
}

void load_attention_kernels() {
  load_kernel(rotate_and_store);
  load_kernel(attend_split<8>);
  load_kernel(attend_split<4>);
  load_kernel(merge_splits);
}

}  // namespace ntx::detail::cuda
