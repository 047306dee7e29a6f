// Choosing experts, and adding up their results.
#include "launchers.hpp"
#include "ntx/device/cuda/launch.cuh"

namespace ntx::detail::cuda {
namespace {

constexpr unsigned mix_threads = 256;
static_assert(Routing::most_used <= warp_size && Routing::most_experts <= 32 * warp_size);

/// Orders floats as whole numbers above 0, with NaN on top and the two zeros alike.
__device__ unsigned rank_key(float value) {
  if (isnan(value)) return 0xffffffffU;
  const unsigned bits = __float_as_uint(__fadd_rn(value, 0));
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

// A block is one warp, and has a row. A lane looks after every 32nd expert, and ends up with the choice of its rank.
__global__ void __launch_bounds__(warp_size) route_rows(const __grid_constant__ Routing op) {
  __shared__ float logits[Routing::most_experts];
  await_turn();
  const unsigned lane = threadIdx.x;
#pragma unroll 4
  for (unsigned expert = lane; expert < op.logits.width; expert += warp_size)
    logits[expert] = op.logits.data[std::size_t{blockIdx.x} * op.logits.stride + expert];
  __syncwarp();

  unsigned taken = 0;
  unsigned chosen = 0;
  for (unsigned rank = 0; rank < op.used; ++rank) {
    unsigned best_key = 0;
    unsigned best = 0;
    for (unsigned expert = lane; expert < op.logits.width; expert += warp_size) {
      const unsigned key = (taken >> expert / warp_size & 1) != 0 ? 0 : rank_key(logits[expert]);
      best = key > best_key ? expert : best;
      best_key = max(key, best_key);
    }
    const bool has_top = best_key == __reduce_max_sync(whole_warp, best_key);
    const unsigned winner = __reduce_min_sync(whole_warp, has_top ? best : Routing::most_experts);
    if (winner % warp_size == lane) taken |= 1U << winner / warp_size;
    if (rank == lane) chosen = winner;
  }

  const float top = __shfl_sync(whole_warp, logits[chosen], 0);
  const float share = lane < op.used ? expf(logits[chosen] - top) : 0;
  const float total = sum_over_lanes(share);
  if (lane >= op.used) return;
  const unsigned index = blockIdx.x * op.used + lane;
  op.choices[index] = {chosen, share / total};
  if (op.experts != nullptr) op.groups[index] = op.experts[chosen].of_rows(index, 1);
}

__global__ void __launch_bounds__(mix_threads) mix_rows(const __grid_constant__ Mixing op) {
  await_turn();
  const unsigned column = blockIdx.y * mix_threads + threadIdx.x;
  if (column >= op.residual.width) return;
  float& out = op.residual.data[std::size_t{blockIdx.x} * op.residual.stride + column];
  float sum = out;
#pragma unroll 8
  for (unsigned rank = 0; rank < op.used; ++rank) {
    const unsigned choice = blockIdx.x * op.used + rank;
    sum = fmaf(op.choices[choice].weight, op.result(choice)[column], sum);
  }
  out = sum;
}

}  // namespace

void route(const Routing& routing, const Stream& stream) {
  launch<route_rows>(stream, {routing.logits.rows, warp_size}, routing);
}

void mix(const Mixing& mixing, const Stream& stream) {
  launch<mix_rows>(stream, {{mixing.residual.rows, blocks_for(mixing.residual.width, mix_threads)}, mix_threads},
                   mixing);
}

void load_routing_kernels() {
  load_kernel<route_rows>();
  load_kernel<mix_rows>();
}

}  // namespace ntx::detail::cuda
