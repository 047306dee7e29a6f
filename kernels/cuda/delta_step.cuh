// A gated delta net for a token or a few: one launch convolves, advances the state, norms and gates.
#pragma once

#include "brief_run.cuh"
#include "delta_head.cuh"

namespace ntx::detail::cuda {

inline constexpr unsigned step_warps = 16;

/// The whole block calls it, and each thread copies 16 bytes at most.
inline __device__ void fetch_logs(StepLog* to, const DeltaNet& net, const SavedState& state, unsigned head) {
  constexpr unsigned fours = sizeof(StepLog) / sizeof(float4);
  static_assert(step_warps * warp_size / fours == SavedState::most_steps);
  if (const unsigned step = threadIdx.x / fours; state.has_log(step))
    copy_async(reinterpret_cast<float4*>(to) + threadIdx.x, net.log(state.log(step), head) + 4 * (threadIdx.x % fours));
  commit_copies();
}

/// A thread's eight keys by four values of a head's state, [key][value]. A warp has a quarter of each.
class StateTile {
 public:
  static constexpr unsigned quarters = 4;
  /// For each quarter of the keys, its part of the transposed state times a vector.
  using Product = float[quarters][delta_size];

  __device__ void load(const float* state) {
#pragma unroll
    for (unsigned i = 0; i < keys; ++i) own_[i] = *reinterpret_cast<const float4*>(state + index_of(i));
  }
  __device__ void store(float* state) const {
#pragma unroll
    for (unsigned i = 0; i < keys; ++i) *reinterpret_cast<float4*>(state + index_of(i)) = own_[i];
  }

  __device__ void advance(float decay, const float* key, const float* deltas) {
    const float4 delta = *reinterpret_cast<const float4*>(deltas + column_);
    const Factors factors = factors_of(key);
#pragma unroll
    for (unsigned i = 0; i < keys; ++i) own_[i] = add_times(times(decay, own_[i]), factors.each[i], delta);
  }

  /// A whole warp calls it. Lanes trade the sums that they do not keep, and end with one each.
  __device__ void multiply(const float* vector, Product& product) const {
    const Factors factors = factors_of(vector);
    float4 sum{};
#pragma unroll
    for (unsigned i = 0; i < keys; ++i) sum = add_times(sum, factors.each[i], own_[i]);
    product[key_ / warp_size][column_ + lane_index() / 8] =
        trade_sums(trade_sums(sum.x, sum.z, 16), trade_sums(sum.y, sum.w, 16), 8);
  }

 private:
  static constexpr unsigned keys = 8;
  static_assert(step_warps == quarters * quarters);

  struct alignas(16) Factors {
    float each[keys];
  };

  __device__ unsigned index_of(unsigned i) const { return (key_ + i) * delta_size + column_; }
  __device__ Factors factors_of(const float* vector) const { return *reinterpret_cast<const Factors*>(vector + key_); }

  unsigned key_ = threadIdx.x / (quarters * warp_size) * warp_size + lane_index() / 8 * keys;
  unsigned column_ = threadIdx.x / warp_size % quarters * warp_size + threadIdx.x % 8 * 4;
  float4 own_[keys] = {};
};

/// A warp's lanes take four numbers each of a head's vector.
inline __device__ float4& four_of(float* vector) { return reinterpret_cast<float4*>(vector)[lane_index()]; }

/// What a block shares of a head's steps. A step only scales the state and adds key times delta. So a later state's
/// product with a vector follows from the first state's, and no step has to wait for a sum over the block.
template <unsigned Steps>
struct HeadSteps {
  enum : unsigned { query, key, value };

  /// A whole warp calls it, and finds the dot products of one of a step's vectors with every key, and with itself.
  __device__ void find_dots(unsigned step, unsigned which) {
    const float4 own = four_of(mixed[step][which]);
    float found = 0;
#pragma unroll
    for (unsigned other = 0; other <= Steps; ++other) {
      const float sum = sum_over_lanes(dot(own, other < Steps ? four_of(mixed[other][key]) : own));
      found = other == lane_index() ? sum : found;
    }
    if (lane_index() <= Steps) dots[step][which][lane_index()] = found;
  }

  /// Finds a column of each step's deltas. Past the run's end they mean nothing.
  __device__ void solve(unsigned column, float epsilon) {
    float recalled[Steps] = {};  // The state so far times each key.
#pragma unroll
    for (unsigned i = 0; i < Steps * StateTile::quarters; ++i)
      recalled[i % Steps] += products[i % Steps][key][i / Steps][column];
    float found[Steps];
#pragma unroll
    for (unsigned step = 0; step < Steps; ++step) {
      const float key_factor = rsqrtf(dots[step][key][Steps] + epsilon);
      found[step] =
          betas[step] * key_factor * fmaf(-decays[step] * key_factor, recalled[step], mixed[step][value][column]);
#pragma unroll
      for (unsigned later = step + 1; later < Steps; ++later)
        recalled[later] = fmaf(dots[later][key][step], found[step], decays[step] * recalled[later]);
    }
#pragma unroll
    for (unsigned step = 0; step < Steps; ++step) deltas[step][column] = found[step];
  }

  /// A whole warp calls it, and gets the state after a step times its scaled query.
  __device__ float4 answer(unsigned last, float epsilon) {
    float4 sum{};
#pragma unroll
    for (float* const part : products[last][query]) sum = add_times(sum, 1, four_of(part));
#pragma unroll
    for (unsigned step = 0; step < Steps; ++step) {
      if (step <= last) sum = add_times(times(decays[step], sum), dots[last][query][step], four_of(deltas[step]));
    }
    return times(rsqrtf((dots[last][query][Steps] + epsilon) * delta_size), sum);
  }

  /// A whole warp calls it.
  __device__ void write_log(unsigned step, StepLog& log) {
    four_of(log.key) = four_of(mixed[step][key]);
    four_of(log.delta) = four_of(deltas[step]);
    if (lane_index() == 0) log.decay = decays[step];
  }

  StepLog earlier[SavedState::most_steps];
  float mixed[Steps][3][delta_size];
  StateTile::Product products[Steps][2];  ///< For a step's query, and for its key.
  float deltas[Steps][delta_size];
  float dots[Steps][2][Steps + 1];  ///< Likewise: with each key, and then with itself.
  float decays[Steps];
  float betas[Steps];
};

/// The grid is (value heads, runs, 1 or steps). With a block for each step, all find every delta, and each has one
/// result and a part of the states. If the recurrence `overwrites`, a HistoryUpdate must follow.
template <unsigned Steps>
__global__ void __launch_bounds__(step_warps* warp_size)
    delta_steps(const __grid_constant__ DeltaNet net, const __grid_constant__ Operand out) {
  using Shared = HeadSteps<Steps>;
  auto& shared = shared_memory<Shared>();
  await_turn();
  const DeltaShape& shape = net.shape;
  const unsigned head = blockIdx.x;
  const unsigned warp = warp_index();
  const BriefRun<Steps> own{net.convolution.recurrence};
  if (Steps > 1 && blockIdx.z >= own.steps) return;
  // The first warps are left free for results and factors. The other threads convolve a channel each.
  const bool has_channel = warp >= StateTile::quarters;
  const unsigned part = warp / StateTile::quarters - 1;
  const unsigned column = threadIdx.x % delta_size;
  const SavedState& from = own.run.from;

  // The small loads go first, so that the convolution is done while the state arrives.
  ChannelWindow<Steps> window{net.convolution, own};
  if (has_channel) {
    window.load(column + (part == Shared::query ? shape.query_channel(head)
                          : part == Shared::key ? shape.key_channel(head)
                                                : shape.value_channel(head)));
  } else if (const unsigned step = lane_index(); step < Steps && warp == 2) {
    shared.decays[step] = expf(net.log_decay(own.row(step), head));
  } else if (step < Steps && warp == 3) {
    shared.betas[step] = net.beta(own.row(step), head);
  }
  if (from.has_log(0)) fetch_logs(shared.earlier, net, from, head);
  StateTile state;
  if (from.base != no_slot) state.load(net.state(from.base, head));
  const bool has_result = warp < own.steps && own.has(warp) && own.run.first_step + warp >= own.run.first_new_step;
  DeltaOutput output;
  if (has_result) output = {net, own.row(warp), head};
#pragma unroll
  for (unsigned step = 0; step < Steps && has_channel; ++step) shared.mixed[step][part][column] = window.result(step);
  await_copies<0>();
  __syncthreads();

  if (warp < 2 * Steps) shared.find_dots(warp / 2, warp % 2);
#pragma unroll 1
  for (unsigned step = 0; from.has_log(step); ++step) {
    const StepLog& log = shared.earlier[step];
    state.advance(log.decay, log.key, log.delta);
  }
  // Unrolled, each step would wait for its instructions to come from memory.
#pragma unroll 1
  for (unsigned step = 0; step < Steps && step < own.steps; ++step) {
    state.multiply(shared.mixed[step][Shared::key], shared.products[step][Shared::key]);
    if (own.has(step)) state.multiply(shared.mixed[step][Shared::query], shared.products[step][Shared::query]);
  }
  __syncthreads();

  if (part == Shared::value) shared.solve(column, net.epsilon);
  __syncthreads();

  // Only the result is urgent, and its shuffles would queue up behind the other stores.
  if (has_result) output.store(net, out, shared.answer(warp, net.epsilon));
  if (has_channel && !net.convolution.recurrence.overwrites && (part == Shared::value || head < shape.key_heads))
    window.save();
  if (const unsigned step = step_warps - 1 - warp; step < own.steps && own.has(step)) {
    if (const unsigned save = own.save(step); net.is_log(save))
      shared.write_log(step, StepLog::of(net, save - net.slots, head));
  }
  const unsigned steps = own.has_part_of(warp) ? own.steps_to_last_slot(net.slots) : 0;
#pragma unroll 1
  for (unsigned step = 0; step < Steps && step < steps; ++step) {
    state.advance(shared.decays[step], shared.mixed[step][Shared::key], shared.deltas[step]);
    if (const unsigned save = own.save(step); save < net.slots) state.store(net.state(save, head));
  }
}

}  // namespace ntx::detail::cuda
