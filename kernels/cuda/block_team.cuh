// A block as a team, in the sense of rowwise/team.hpp.
#pragma once

#include <cub/block/block_scan.cuh>

#include "ntx/device/cuda/launch.cuh"

namespace ntx::detail::cuda {

template <unsigned Threads>
struct BlockTeam {
  static __device__ unsigned rank() { return threadIdx.x; }
  static __device__ unsigned size() { return Threads; }
  static __device__ void sync() { __syncthreads(); }

  template <class Task>
  static __device__ void for_each(unsigned first, unsigned end, const Task& task) {
    for (unsigned i = first + threadIdx.x; i < end; i += Threads) task(i);
  }

  template <class Value>
  static __device__ void fill(float* to, unsigned count, const Value& value) {
    in_batches(count, value, [&](unsigned i, float own) { to[i] = own; });
  }

  template <class Term>
  static __device__ float sum(unsigned count, const Term& term) {
    constexpr unsigned warps = Threads / warp_size;
    __shared__ float sums[warps];
    float own = 0;
    in_batches(count, term, [&](unsigned /*i*/, float one) { own += one; });
    own = sum_over_lanes(own);
    __syncthreads();
    if (lane_index() == 0) sums[threadIdx.x / warp_size] = own;
    __syncthreads();
    return sum_over_lanes<warps>(sums[threadIdx.x % warps]);
  }

  template <class Value>
  static __device__ const unsigned* count_bytes(unsigned count, const Value& value) {
    __shared__ unsigned counts[256];
    __syncthreads();
    for_each(0, 256, [&](unsigned i) { counts[i] = 0; });
    __syncthreads();
    for_each(0, count, [&](unsigned i) {
      if (const unsigned byte = value(i); byte < 256) atomicAdd(&counts[byte], 1);
    });
    __syncthreads();
    return counts;
  }

  static __device__ unsigned before(unsigned number) {
    using Scan = cub::BlockScan<unsigned, Threads>;
    __shared__ typename Scan::TempStorage storage;
    __syncthreads();
    Scan{storage}.ExclusiveSum(number, number);
    return number;
  }

 private:
  /// A plain loop would wait for memory in each of its few turns. Past the end, a thread's first value stands in, so
  /// that no load is behind a branch.
  template <class Value, class Use>
  static __device__ void in_batches(unsigned count, const Value& value, const Use& use) {
    constexpr unsigned batch = 4;
    for (unsigned first = threadIdx.x; first < count; first += batch * Threads) {
      float values[batch];
#pragma unroll
      for (unsigned n = 0; n < batch; ++n) values[n] = value(first + n * Threads < count ? first + n * Threads : first);
#pragma unroll
      for (unsigned n = 0; n < batch; ++n) {
        if (first + n * Threads < count) use(first + n * Threads, values[n]);
      }
    }
  }
};

}  // namespace ntx::detail::cuda
