// Choosing experts, and adding up their results.
#include <algorithm>

#include "choose_experts.cuh"
#include "launchers.hpp"
#include "ntx/device/cuda/sizes.hpp"
#include "ntx/device/format_kernels.hpp"
#include "ntx/quant/f32.hpp"

namespace ntx::detail::cuda {
namespace {

constexpr unsigned mix_threads = 256;
constexpr unsigned router_threads = 256;
constexpr unsigned router_rows = 2;    // Of its matrix, in a block.
constexpr unsigned usual_routers = 2;  // In a launch, whose parameters are then shorter.

__global__ void __launch_bounds__(warp_size) route_rows(const __grid_constant__ Routing op) {
  __shared__ ChoosingRoom room;
  await_turn();
  choose_experts(op, blockIdx.x, room);
  if (op.post.input_copies != nullptr) post_input(op.post, blockIdx.x);
}

template <unsigned Most>
struct Routers {
  RouterWork each[Most];
};

/// The whole block calls it, for some rows of a product's F32 weights and `Inputs` rows of the batch. Its first warp
/// stores the results, which do not depend on `Inputs`.
template <unsigned Inputs>
__device__ void score(const Normalization& input, const Product& product, unsigned first_row) {
  constexpr unsigned in_flight = Inputs == 1 ? 4 : 2;
  constexpr unsigned warps = router_threads / warp_size;
  const unsigned fours = input.in.width / 4;
  const unsigned first_input = blockIdx.y * Inputs;
  const unsigned own_row = threadIdx.x % router_rows;
  const unsigned own_input = Inputs == 1 ? 0 : threadIdx.x / router_rows;
  const bool stores = threadIdx.x < Inputs * router_rows && (Inputs == 1 || first_input + own_input < input.in.rows) &&
                      first_row + own_row < product.out.width;
  const float bias = stores && product.bias != nullptr ? product.bias[first_row + own_row] : 0;
  const float4* values[Inputs];
#pragma unroll
  for (unsigned n = 0; n < Inputs; ++n)
    values[n] =
        reinterpret_cast<const float4*>(input.source(n == 0 ? first_input : min(first_input + n, input.in.rows - 1)));
  const auto* const factors = reinterpret_cast<const float4*>(input.weight);
  const auto* const matrix = reinterpret_cast<const float4*>(product.weights);
  const auto add = [](float sum, const float4& a, const float4& b) {
    return fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sum))));
  };

  float sums[Inputs][router_rows + 1] = {};  // The last is of the input's squares.
  for (unsigned first = threadIdx.x; first < fours; first += in_flight * router_threads) {
    float4 loaded[in_flight][Inputs], weights[in_flight][router_rows], by[in_flight];
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      const unsigned at = first + i * router_threads;
      for (unsigned r = 0; r < router_rows; ++r)
        weights[i][r] = at < fours ? __ldcs(matrix + min(first_row + r, product.out.width - 1) * fours + at) : float4{};
      for (unsigned n = 0; n < Inputs; ++n) loaded[i][n] = at < fours ? values[n][at] : float4{};
      by[i] = at < fours && factors != nullptr ? factors[at] : float4{1, 1, 1, 1};
    }
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
#pragma unroll
      for (unsigned n = 0; n < Inputs; ++n) {
        const float4& own = loaded[i][n];
        const float4 weighted{own.x * by[i].x, own.y * by[i].y, own.z * by[i].z, own.w * by[i].w};
        for (unsigned r = 0; r < router_rows; ++r) sums[n][r] = add(sums[n][r], weights[i][r], weighted);
        sums[n][router_rows] = add(sums[n][router_rows], own, own);
      }
    }
  }

  __shared__ float partials[Inputs][router_rows + 1][warps];
#pragma unroll
  for (unsigned n = 0; n < Inputs; ++n) {
#pragma unroll
    for (unsigned r = 0; r <= router_rows; ++r) {
      const float sum = sum_over_lanes(sums[n][r]);
      if (lane_index() == 0) partials[n][r][threadIdx.x / warp_size] = sum;
    }
  }
  __syncthreads();
  if (!stores) return;
  float sum = 0;
  float squares = 0;
  for (unsigned warp = 0; warp < warps; ++warp) {
    sum += partials[own_input][own_row][warp];
    squares += partials[own_input][router_rows][warp];
  }
  const float norm = factors != nullptr ? rsqrtf(squares / static_cast<float>(input.in.width) + input.epsilon) : 1;
  product.out.row(first_input + own_input)[first_row + own_row] = fmaf(sum, norm, bias) * product.scale;
}

// The grid is (parts, rows of the batch / Inputs, routers). The parts are the post of each input, the gate if there is
// one, and the router's rows. Whichever but the posts ends last chooses the experts, so no block waits for another.
template <unsigned Inputs, unsigned Most>
__global__ void __launch_bounds__(router_threads) score_and_route(const __grid_constant__ Routers<Most> routers) {
  __shared__ ChoosingRoom rooms[Inputs];
  await_turn();
  const RouterWork& work = routers.each[blockIdx.z];
  const Routing& op = work.routing;
  const unsigned first_input = blockIdx.y * Inputs;
  const unsigned inputs = Inputs == 1 ? 1 : min(Inputs, work.input.in.rows - first_input);
  if (blockIdx.x < Inputs) {
    // The choices will be looked up in a moment.
    for (unsigned expert = threadIdx.x; op.experts != nullptr && expert < op.logits.width; expert += router_threads)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(op.experts + expert));
    if (op.post.input_copies != nullptr && blockIdx.x < inputs) post_input(op.post, first_input + blockIdx.x);
    return;
  }
  const unsigned first_scores = Inputs + work.gate.out.width;
  const bool is_gate = blockIdx.x < first_scores;
  score<Inputs>(work.input, is_gate ? work.gate : work.scores, is_gate ? 0 : (blockIdx.x - first_scores) * router_rows);
  if (Inputs == 1 && threadIdx.x >= warp_size) return;
  const unsigned warp = Inputs == 1 ? 0 : threadIdx.x / warp_size;
  __syncwarp();
  bool is_last = false;
  if (threadIdx.x == 0) {
    const unsigned others = gridDim.x - Inputs - 1;
    unsigned before = 0;
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(op.counters + blockIdx.y), "r"(others)
                 : "memory");
    is_last = before == others;
  }
  __syncwarp();
  is_last = (Inputs == 1 ? __any_sync(whole_warp, is_last) : __syncthreads_or(is_last)) != 0;
  if (is_last && warp < inputs) choose_experts(op, first_input + warp, rooms[warp]);
}

// A thread has several columns, or a long batch would keep too few loads in flight.
template <unsigned Columns>
__global__ void __launch_bounds__(mix_threads) mix_rows(const __grid_constant__ Mixing op) {
  await_turn();
  const unsigned first = blockIdx.y * Columns * mix_threads + threadIdx.x;
  const auto column = [&](unsigned i) { return min(first + i * mix_threads, op.residual.width - 1); };
  const float shared_weight = op.shared_weight(blockIdx.x);
  float sums[Columns];
#pragma unroll
  for (unsigned i = 0; i < Columns; ++i) sums[i] = op.start(blockIdx.x, column(i), shared_weight);
#pragma unroll(Columns == 1 ? 8 : 4)
  for (unsigned rank = 0; rank < op.used; ++rank) {
    const unsigned choice = blockIdx.x * op.used + rank;
    const float* const result = op.result(choice);
#pragma unroll
    for (unsigned i = 0; i < Columns; ++i) sums[i] = fmaf(op.choices[choice].weight, result[column(i)], sums[i]);
  }
#pragma unroll
  for (unsigned i = 0; i < Columns; ++i) {
    if (first + i * mix_threads < op.residual.width) op.residual.row(blockIdx.x)[column(i)] = sums[i];
  }
}

template <unsigned Inputs, unsigned Most>
void launch_routers(std::span<const RouterWork> works, const Stream& stream) {
  Routers<Most> routers{};
  dim3 blocks{0, blocks_for(works.front().input.in.rows, Inputs), 0};
  for (const RouterWork& work : works) {
    blocks.x = std::max(blocks.x, Inputs + work.gate.out.width + blocks_for(work.scores.out.width, router_rows));
    routers.each[blocks.z++] = work;
  }
  launch<score_and_route<Inputs, Most>>(stream, {blocks, router_threads}, routers);
}

template <unsigned Columns>
void launch_mix(const Mixing& mixing, const Stream& stream) {
  const dim3 blocks{mixing.residual.rows, blocks_for(mixing.residual.width, Columns * mix_threads)};
  launch<mix_rows<Columns>>(stream, {blocks, mix_threads}, mixing);
}

}  // namespace

void route(const Routing& routing, const Stream& stream) {
  launch<route_rows>(stream, {routing.logits.rows, warp_size}, routing);
}

bool multiply_routed(std::span<const RouterWork> works, const Stream& stream) {
  const auto is_f32 = [](const Product& product) { return product.format->layout.id == quant::F32::id; };
  for (const auto& [input, scores, gate, routing] : works) {
    if (!is_f32(scores) || (gate.out.width > 0 && !is_f32(gate)) || input.in.width % Operand::group != 0) return false;
  }
  const bool is_lone = works.front().input.in.rows == 1;
  if (works.size() <= usual_routers) {
    is_lone ? launch_routers<1, usual_routers>(works, stream)
            : launch_routers<few_vectors, usual_routers>(works, stream);
  } else if (is_lone) {
    launch_routers<1, RouterWork::most_at_once>(works, stream);
  } else {
    return false;
  }
  return true;
}

void mix(const Mixing& mixing, const Stream& stream) {
  mixing.residual.rows < stream.multiprocessors ? launch_mix<1>(mixing, stream) : launch_mix<4>(mixing, stream);
}

void load_routing_kernels() {
  load_kernel<route_rows>();
  load_kernel<score_and_route<1, usual_routers>>();
  load_kernel<score_and_route<1, RouterWork::most_at_once>>();
  load_kernel<score_and_route<few_vectors, usual_routers>>();
  load_kernel<mix_rows<1>>();
  load_kernel<mix_rows<4>>();
}

}  // namespace ntx::detail::cuda
