// One warp finds a row's best experts, and tells the host if that is asked for.
#pragma once

#include "ntx/device/cuda/launch.cuh"
#include "ntx/device/routing.hpp"
#include "rank_key.cuh"

namespace ntx::detail::cuda {

/// The whole block calls it. Its fence waits behind any weights that are on the link, so the choices must not follow
/// it.
inline __device__ void post_input(const RoutingPost& post, unsigned row) {
  const auto* const from = reinterpret_cast<const float4*>(post.inputs.row(row));
  auto* const to = reinterpret_cast<float4*>(post.input_copies + std::size_t{row} * post.inputs.width);
  constexpr unsigned in_flight = 4;
  const unsigned fours = post.inputs.width / 4;
  for (unsigned first = threadIdx.x; first < fours; first += in_flight * blockDim.x) {
    float4 values[in_flight];
    for (unsigned i = 0; i < in_flight; ++i) values[i] = from[min(first + i * blockDim.x, fours - 1)];
    for (unsigned i = 0; i < in_flight; ++i) {
      if (first + i * blockDim.x < fours) to[first + i * blockDim.x] = values[i];
    }
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence_system();
  *static_cast<volatile std::uint32_t*>(post.copied + row) = 1;
}

/// A warp's, in shared memory.
struct ChoosingRoom {
  unsigned keys[Routing::most_experts];
  std::uint16_t owners[Routing::most_experts];
  unsigned best[warp_size];
};

/// Returns to each of the first `used` lanes the expert of that rank.
inline __device__ unsigned rank_experts(const float* logits, unsigned experts, unsigned used, ChoosingRoom& room) {
  static_assert(Routing::most_used <= warp_size);
  auto& [keys, owners, best] = room;
  constexpr unsigned in_flight = 16;
  const unsigned lane = lane_index();
  unsigned top = 0;
  for (unsigned first = lane; first < experts; first += in_flight * warp_size) {
    float values[in_flight];
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i)
      values[i] = first + i * warp_size < experts ? __ldcg(logits + first + i * warp_size) : 0;
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      if (first + i * warp_size < experts) top = max(top, keys[first + i * warp_size] = rank_key(values[i]));
    }
  }

  // The best `used` of the lanes' own tops set a bar that few other experts reach.
  unsigned above = 0;
#pragma unroll
  for (int other = 0; other < warp_size; ++other) above += __shfl_sync(whole_warp, top, other) > top ? 1 : 0;
  const unsigned bar = __reduce_min_sync(whole_warp, above < used ? top : ~0U);
  unsigned count = 0;
  for (unsigned first = 0; first < experts; first += warp_size) {
    const unsigned key = first + lane < experts ? keys[first + lane] : 0;
    const unsigned kept = __ballot_sync(whole_warp, key >= bar);
    __syncwarp();
    if (const unsigned place = count + __popc(kept & ((1U << lane) - 1)); key >= bar) {
      keys[place] = key;
      owners[place] = static_cast<std::uint16_t>(first + lane);
    }
    count += __popc(kept);
  }
  __syncwarp();

  for (unsigned own = lane; own < count; own += warp_size) {
    const unsigned key = keys[own];
    unsigned rank = 0;
#pragma unroll 4
    for (unsigned other = 0; other < count; ++other) rank += keys[other] >= key + (other < own ? 0U : 1U) ? 1 : 0;
    if (rank < used) best[rank] = owners[own];
  }
  __syncwarp();
  return best[lane < used ? lane : 0];
}

inline __device__ void choose_experts(const Routing& op, unsigned row, ChoosingRoom& room) {
  const unsigned lane = lane_index();
  const unsigned index = row * op.used + lane;
  const unsigned expert = rank_experts(op.logits.row(row), op.logits.width, op.used, room);
  if (op.post.experts != nullptr && lane < op.used) {
    *static_cast<volatile std::uint32_t*>(op.post.experts + index) = expert + 1;
    if (index == 0 && op.post.verdict != nullptr) atomicAnd(op.post.verdict, Verdict::stalled);
  }
  const RowGroup group = op.experts != nullptr ? op.experts[expert] : RowGroup{};
  const float logit = __ldcg(op.logits.row(row) + expert);
  const float highest = __shfl_sync(whole_warp, logit, 0);
  const float share = lane < op.used ? expf(logit - highest) : 0;
  const float total = sum_over_lanes(share);
  if (lane >= op.used) return;
  op.choices[index] = op.choice(expert, share / total);
  if (op.experts != nullptr) op.groups[index] = group.of_rows(index, 1);
}

}  // namespace ntx::detail::cuda
