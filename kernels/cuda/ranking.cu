// The best logits of each row. Blocks sort a run of logits each, and then one block sorts the runs' winners. The sort
// is stable, so the lower token wins among equals.
#include <cub/block/block_radix_sort.cuh>

#include "launchers.hpp"
#include "ntx/device/cuda/launch.cuh"
#include "rank_key.cuh"

namespace ntx::detail::cuda {
namespace {

constexpr unsigned ranking_threads = 512;
constexpr unsigned items = Ranking::run / ranking_threads;
using Sort = cub::BlockRadixSort<unsigned, ranking_threads, items, Token>;

/// In this block's row.
__device__ float logit_of(const Ranking& op, Token token) {
  const std::size_t row = blockIdx.x;
  const float logit = op.logits.data[row * op.logits.stride + token];
  if (op.allowed == nullptr) return logit;
  const std::uint32_t word = op.allowed[row * ((op.logits.width + 31) / 32) + token / 32];
  return (word >> (token % 32)) % 2 != 0 ? logit : -INFINITY;
}

/// Thread t holds the items from t * `items` on.
struct Contest {
  unsigned keys[items];
  Token tokens[items];

  __device__ void enter(unsigned item, const Ranking& op, Token token) {
    keys[item] = token >= 0 ? rank_key(logit_of(op, token)) : 0;
    tokens[item] = token;
  }
  __device__ void sort() { Sort{shared_memory<Sort::TempStorage>()}.SortDescending(keys, tokens); }
};

constexpr Token no_token = -1;

__global__ void __launch_bounds__(ranking_threads) rank_runs(const __grid_constant__ Ranking op) {
  await_turn();
  Contest contest;
#pragma unroll
  for (unsigned item = 0; item < items; ++item) {
    const unsigned token = blockIdx.y * Ranking::run + threadIdx.x * items + item;
    contest.enter(item, op, token < op.logits.width ? static_cast<Token>(token) : no_token);
  }
  contest.sort();
  Token* const winners = op.scratch + (std::size_t{blockIdx.x} * gridDim.y + blockIdx.y) * op.count;
#pragma unroll
  for (unsigned item = 0; item < items; ++item) {
    if (const unsigned place = threadIdx.x * items + item; place < op.count) winners[place] = contest.tokens[item];
  }
}

__global__ void __launch_bounds__(ranking_threads) rank_winners(const __grid_constant__ Ranking op, unsigned runs) {
  await_turn();
  const unsigned total = runs * op.count;
  const Token* const winners = op.scratch + std::size_t{blockIdx.x} * total;
  Contest contest;
  // The best so far keep their places, and the others make room for the next winners.
  for (unsigned taken = 0, kept = 0; taken < total; taken += Ranking::run - kept, kept = op.count) {
#pragma unroll
    for (unsigned item = 0; item < items; ++item) {
      const unsigned place = threadIdx.x * items + item;
      if (place >= kept)
        contest.enter(item, op, taken + place - kept < total ? winners[taken + place - kept] : no_token);
    }
    contest.sort();
    __syncthreads();
  }
#pragma unroll
  for (unsigned item = 0; item < items; ++item) {
    if (const unsigned place = threadIdx.x * items + item; place < op.count)
      op.best[std::size_t{blockIdx.x} * op.count + place] = {logit_of(op, contest.tokens[item]), contest.tokens[item]};
  }
}

}  // namespace

void rank(const Ranking& ranking, const Stream& stream) {
  const unsigned rows = ranking.logits.rows;
  const unsigned runs = blocks_for(ranking.logits.width, Ranking::run);
  launch<rank_runs>(stream, {{rows, runs}, ranking_threads, sizeof(Sort::TempStorage)}, ranking);
  launch<rank_winners>(stream, {rows, ranking_threads, sizeof(Sort::TempStorage)}, ranking, runs);
}

void load_ranking_kernels() {
  load_kernel<rank_runs>();
  load_kernel<rank_winners>();
}

}  // namespace ntx::detail::cuda
