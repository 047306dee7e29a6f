// The best logits of each row. Blocks sort a run of logits each, and then one block sorts the runs' winners. The sort
// is stable, so the lower token wins among equals. The usual few are picked without a sort, in the same two rounds.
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
  const std::uint32_t word = op.allowed[row * Ranking::mask_size(op.logits.width) + token / 32];
  return (word >> (token % 32)) % 2 != 0 ? logit : -INFINITY;
}

__device__ void store_best(const Ranking& op, unsigned rank, Token token) {
  op.best[std::size_t{blockIdx.x} * op.count + rank] = {logit_of(op, token), op.name_of(blockIdx.x, token)};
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
      store_best(op, place, contest.tokens[item]);
  }
}

constexpr unsigned most_picked = 128;

/// The whole block calls it, with up to Ranking::run tokens, and `store(rank, token)` gets the best. Neighbours go to
/// different warps, and each warp's best few set a bar that few others reach, even if the tokens come in order.
template <class TokenAt, class Store>
__device__ void pick_best(const Ranking& op, const TokenAt& token_at, const Store& store) {
  constexpr unsigned warps = ranking_threads / warp_size;
  auto& finalists = shared_memory<std::uint64_t[Ranking::run]>();
  __shared__ std::uint64_t bars[warps];
  __shared__ unsigned count;
  std::uint64_t keys[items];  // No two are equal, but for zeros, which stand for no token.
  std::uint64_t top = 0;
#pragma unroll
  for (unsigned item = 0; item < items; ++item) {
    const Token token = token_at(item * ranking_threads + lane_index() * warps + threadIdx.x / warp_size);
    const std::uint64_t logit = rank_key(logit_of(op, max(token, 0)));
    keys[item] = token >= 0 ? logit << 32 | ~static_cast<unsigned>(token) : 0;
    top = max(top, keys[item]);
  }
  unsigned above = 0;
#pragma unroll
  for (int other = 0; other < warp_size; ++other) above += __shfl_sync(whole_warp, top, other) > top ? 1 : 0;
  const std::uint64_t own_bar = ~max_over_lanes(above < blocks_for(op.count, warps) ? ~top : 0);
  if (lane_index() == 0) bars[threadIdx.x / warp_size] = own_bar;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();

  const std::uint64_t bar = ~max_over_lanes<warps>(~bars[threadIdx.x % warps]);
#pragma unroll
  for (const std::uint64_t key : keys) {
    if (key >= bar && key != 0) finalists[atomicAdd(&count, 1)] = key;
  }
  __syncthreads();
  for (unsigned own = threadIdx.x; own < max(count, op.count); own += ranking_threads) {
    const std::uint64_t key = own < count ? finalists[own] : 0;
    unsigned rank = 0;
#pragma unroll 8
    for (unsigned other = 0; other < count; ++other) rank += finalists[other] > key ? 1 : 0;
    if (own >= count) rank = own;
    if (rank < op.count) store(rank, static_cast<Token>(~static_cast<unsigned>(key)));
  }
}

// The winners are [rank][run], and so nearly in order.
__global__ void __launch_bounds__(ranking_threads) pick_from_runs(const __grid_constant__ Ranking op) {
  await_turn();
  Token* const winners = op.scratch + std::size_t{blockIdx.x} * gridDim.y * op.count + blockIdx.y;
  const auto token_at = [&](unsigned place) {
    const unsigned token = blockIdx.y * Ranking::run + place;
    return token < op.logits.width ? static_cast<Token>(token) : no_token;
  };
  pick_best(op, token_at, [&](unsigned rank, Token token) { winners[rank * gridDim.y] = token; });
}

__global__ void __launch_bounds__(ranking_threads)
    pick_from_winners(const __grid_constant__ Ranking op, unsigned total) {
  await_turn();
  const Token* const winners = op.scratch + std::size_t{blockIdx.x} * total;
  pick_best(
      op, [&](unsigned place) { return place < total ? winners[place] : no_token; },
      [&](unsigned rank, Token token) { store_best(op, rank, token); });
}

}  // namespace

void rank(const Ranking& ranking, const Stream& stream) {
  const unsigned rows = ranking.logits.rows;
  const unsigned runs = blocks_for(ranking.logits.width, Ranking::run);
  if (ranking.count <= most_picked && runs * ranking.count <= Ranking::run) {
    constexpr std::size_t finalists = Ranking::run * sizeof(std::uint64_t);
    launch<pick_from_runs>(stream, {{rows, runs}, ranking_threads, finalists}, ranking);
    return launch<pick_from_winners>(stream, {rows, ranking_threads, finalists}, ranking, runs * ranking.count);
  }
  launch<rank_runs>(stream, {{rows, runs}, ranking_threads, sizeof(Sort::TempStorage)}, ranking);
  launch<rank_winners>(stream, {rows, ranking_threads, sizeof(Sort::TempStorage)}, ranking, runs);
}

void load_ranking_kernels() {
  load_kernel<pick_from_runs>();
  load_kernel<pick_from_winners>();
  load_kernel<rank_runs>();
  load_kernel<rank_winners>();
}

}  // namespace ntx::detail::cuda
