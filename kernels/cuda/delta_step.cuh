// A gated delta net for a token or a few: one launch convolves, advances the state, norms and gates.
#pragma once

#include "ntx/device/cuda/operand.cuh"
#include "ntx/device/delta_net.hpp"

namespace ntx::detail::cuda {

inline constexpr unsigned delta_size = DeltaShape::gpu_size;
static_assert(delta_size == 4 * warp_size && delta_size == Panel::columns);

inline __device__ float dot(const float4& a, const float4& b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
inline __device__ float4 times(float factor, const float4& a) {
  return {factor * a.x, factor * a.y, factor * a.z, factor * a.w};
}
inline __device__ float4 add_times(const float4& sum, float factor, const float4& a) {
  return {fmaf(factor, a.x, sum.x), fmaf(factor, a.y, sum.y), fmaf(factor, a.z, sum.z), fmaf(factor, a.w, sum.w)};
}

/// What finishes a lane's four results of a head. It is loaded early, since it does not depend on them.
class DeltaOutput {
 public:
  __device__ DeltaOutput(const DeltaNet& net, unsigned row, unsigned head)
      : row_{row},
        column_{head * delta_size + 4 * lane_index()},
        gates_{load_four(net.gates.row(row), column_, net.gates.width)},
        weights_{load_four(net.norm_weight, 4 * lane_index(), delta_size)} {}

  /// A whole warp calls it.
  __device__ void store(const DeltaNet& net, const Operand& out, const float4& result) const {
    const auto [x, y, z, w] = times(rsqrtf(sum_over_lanes(dot(result, result)) / delta_size + net.epsilon), result);
    store_operand(out, row_, column_,
                  {x * weights_.x * net.gate(gates_.x), y * weights_.y * net.gate(gates_.y),
                   z * weights_.z * net.gate(gates_.z), w * weights_.w * net.gate(gates_.w)});
  }

 private:
  unsigned row_;
  unsigned column_;
  float4 gates_;
  float4 weights_;
};

/// A head's part of a log. The step multiplied the state by `decay`, and added the outer product of the other two.
struct alignas(16) StepLog {
  float key[delta_size];
  float delta[delta_size];
  float decay;

  static __device__ StepLog& of(const DeltaNet& net, unsigned index, unsigned head) {
    return *reinterpret_cast<StepLog*>(net.log(index, head));
  }
};
static_assert(sizeof(StepLog) == DeltaShape{1, 1, delta_size}.log_floats() * sizeof(float));

inline constexpr unsigned step_warps = 16;

/// A run of up to `Steps`, as every thread of its block knows it.
template <unsigned Steps>
class BriefRun {
 public:
  /// Lone steps need not wait for their run to know where they are listed.
  __device__ explicit BriefRun(const Recurrence& all) : run{all.runs[blockIdx.y]} {
    if constexpr (Steps == 1) {
      rows[0] = all.steps[blockIdx.y].row;
      piece_ = all.pieces[blockIdx.y];
    } else {
      // Nor need the first run.
      blockIdx.y == 0 ? list_steps(all, 0, 0) : list_steps(all, run.first_step, run.first_piece);
    }
  }

  /// Whether this block stores the step's result, its log and its convolution's history.
  static __device__ bool has(unsigned step) { return Steps == 1 || gridDim.z == 1 || step == blockIdx.z; }
  /// Whether it stores a warp's part of the states.
  __device__ bool has_part_of(unsigned warp) const {
    return Steps == 1 || gridDim.z == 1 || warp % steps == blockIdx.z;
  }

  /// The slot or log for the state after that step. A whole warp calls it.
  __device__ unsigned save(unsigned step) const {
    if (Steps == 1) return piece_.save;
    const bool ends = lane_index() < run.pieces && piece_.first_step + piece_.steps == run.first_step + step + 1;
    return __reduce_min_sync(whole_warp, ends ? piece_.save : no_slot);
  }

  __device__ unsigned row(unsigned step) const {
    unsigned found = rows[0];
#pragma unroll
    for (unsigned each = 1; each < Steps; ++each) found = each == step ? rows[each] : found;
    return found;
  }

  StateRun run;
  unsigned steps = 1;
  unsigned rows[Steps];  ///< Those past the end are some row of the pass.

 private:
  __device__ void list_steps(const Recurrence& all, unsigned first_step, unsigned first_piece) {
    piece_ = all.pieces[min(first_piece + lane_index(), all.step_count - 1)];
#pragma unroll
    for (unsigned step = 0; step < Steps; ++step)
      rows[step] = all.steps[min(first_step + step, all.step_count - 1)].row;
    steps = (blockIdx.y + 1 < all.run_count ? all.runs[blockIdx.y + 1].first_step : all.step_count) - first_step;
  }

  StatePiece piece_;  // The run's that has this lane's number, if there is one.
};

/// One channel's inputs, from the three before a run to its end. All its loads are in flight at once.
template <unsigned Steps>
class ChannelWindow {
  static constexpr unsigned reach = Convolution::taps - 1;

 public:
  __device__ ChannelWindow(const Convolution& convolution, const BriefRun<Steps>& own, unsigned channel)
      : convolution_{convolution}, own_{own}, channel_{channel} {
    const StateRun& run = own.run;
#pragma unroll
    for (unsigned i = 0; i < reach; ++i)
      inputs_[i] = run.position + i >= reach ? remembered(run.from.slot, run.position + i - reach) : 0;
#pragma unroll
    for (unsigned step = 0; step < Steps; ++step) inputs_[reach + step] = convolution.in.row(own.rows[step])[channel];
#pragma unroll
    for (unsigned tap = 0; tap <= reach; ++tap) taps_[tap] = convolution.weights[channel * Convolution::taps + tap];
  }

  __device__ float result(unsigned step) const {
    float sum = 0;
#pragma unroll
    for (unsigned tap = 0; tap <= reach; ++tap) sum = fmaf(taps_[tap], inputs_[step + tap], sum);
    return __fdividef(sum, 1 + __expf(-sum));
  }

  /// A lone step in place writes only the ring's spare entry, since other heads still read the rest.
  __device__ void save() const {
#pragma unroll
    for (unsigned step = 0; step < Steps; ++step) {
      if (!own_.has(step)) continue;
      const unsigned slot = own_.save(step);
      const unsigned position = own_.run.position + step;
#pragma unroll
      for (unsigned back = 0; back < reach; ++back) {
        if (slot != no_slot && back <= position && (back == 0 || slot != own_.run.from.slot))
          remembered(slot, position - back) = inputs_[reach + step - back];
      }
    }
  }

 private:
  __device__ float& remembered(unsigned slot, unsigned position) const {
    return convolution_.remembered(slot, position, reach + 1)[channel_];
  }

  const Convolution& convolution_;
  const BriefRun<Steps>& own_;
  unsigned channel_;
  float inputs_[reach + Steps];
  float taps_[reach + 1];
};

/// The whole block calls it, and each thread copies 16 bytes at most.
inline __device__ void fetch_logs(StepLog* to, const DeltaNet& net, const SavedState& state, unsigned head) {
  constexpr unsigned fours = sizeof(StepLog) / sizeof(float4);
  static_assert(step_warps * warp_size / fours == SavedState::most_steps);
  if (const unsigned step = threadIdx.x / fours; state.has_log(step))
    copy_async(reinterpret_cast<float4*>(to) + threadIdx.x, net.log(state.log(step), head) + 4 * (threadIdx.x % fours));
  commit_copies();
}

/// The grid is (value heads, runs, 1 or steps). Storing a state takes a block longer than a step does, so with a block
/// for each step, they all take every step, and each stores a part of the states. A warp has eight rows of the state,
/// [key][value]. If the recurrence `overwrites`, a HistoryUpdate must follow.
template <unsigned Steps>
__global__ void __launch_bounds__(step_warps* warp_size)
    delta_steps(const __grid_constant__ DeltaNet net, const __grid_constant__ Operand out) {
  constexpr unsigned rows = delta_size / step_warps;
  enum : unsigned { query, key, value };
  __shared__ __align__(16) float mixed[Steps][3][delta_size];
  __shared__ __align__(16) float partials[2][step_warps][delta_size];  // The state times the query, and the key.
  __shared__ __align__(16) float answers[Steps][delta_size];
  __shared__ __align__(16) float deltas[Steps][delta_size];
  __shared__ float decays[Steps], betas[Steps];
  __shared__ StepLog earlier[SavedState::most_steps];
  await_turn();
  const unsigned head = blockIdx.x;
  const unsigned lane = lane_index();
  const unsigned warp = warp_index();
  const unsigned part = warp * warp_size / delta_size;
  const unsigned column = threadIdx.x % delta_size;
  const BriefRun<Steps> own{net.convolution.recurrence};
  if (Steps > 1 && blockIdx.z >= own.steps) return;
  const auto state_in = [&](unsigned slot) {
    return reinterpret_cast<float4*>(net.state(slot, head)) + warp * rows * warp_size + lane;
  };
  const SavedState& from = own.run.from;
  float4 state[rows] = {};
#pragma unroll
  for (unsigned i = 0; i < rows && from.base != no_slot; ++i) state[i] = state_in(from.base)[i * warp_size];
  if (from.has_log(0)) fetch_logs(earlier, net, from, head);
  const DeltaOutput output{net, own.row(warp), head};

  if (part <= value) {
    const DeltaShape& shape = net.shape;
    const unsigned first = part == query ? shape.query_channel(head)
                           : part == key ? shape.key_channel(head)
                                         : shape.value_channel(head);
    const ChannelWindow<Steps> window{net.convolution, own, first + column};
#pragma unroll
    for (unsigned step = 0; step < Steps; ++step) mixed[step][part][column] = window.result(step);
    if (!net.convolution.recurrence.overwrites && (part == value || head < shape.key_heads)) window.save();
  } else if (lane < Steps && warp == step_warps - 1) {
    decays[lane] = expf(net.log_decay(own.row(lane), head));
  } else if (lane < Steps && warp == step_warps - 2) {
    betas[lane] = net.beta(own.row(lane), head);
  }
  await_copies<0>();
  __syncthreads();

  const auto four_of = [&](const float* values) { return reinterpret_cast<const float4*>(values)[lane]; };
  const bool stores_states = own.has_part_of(warp);
  const auto slot_after = [&](unsigned step) { return stores_states ? own.save(step) : no_slot; };
  const auto advance = [&](float decay, const float* keys, const float* all_deltas) {
    const float4 delta = four_of(all_deltas);
#pragma unroll
    for (unsigned i = 0; i < rows; ++i) state[i] = add_times(times(decay, state[i]), keys[warp * rows + i], delta);
  };
  const auto finish_step = [&](unsigned step, unsigned slot) {
    advance(decays[step], mixed[step][key], deltas[step]);
#pragma unroll
    for (unsigned i = 0; i < rows && slot < net.slots; ++i) state_in(slot)[i * warp_size] = state[i];
  };
#pragma unroll 1
  for (unsigned step = 0; from.has_log(step); ++step)
    advance(earlier[step].decay, earlier[step].key, earlier[step].delta);
  // Unrolled, each step would wait for its instructions to come from memory.
#pragma unroll 1
  for (unsigned step = 0; step < Steps && step < own.steps; ++step) {
    if (step > 0) finish_step(step - 1, slot_after(step - 1));
    const float* const keys = mixed[step][key];
    const auto multiply_state = [&](unsigned which) {
      float4 sum{};
#pragma unroll
      for (unsigned i = 0; i < rows; ++i) sum = add_times(sum, mixed[step][which][warp * rows + i], state[i]);
      reinterpret_cast<float4*>(partials[which][warp])[lane] = sum;
    };
    multiply_state(key);
    if (own.has(step)) multiply_state(query);
    const float key_factor = part == key ? rsqrtf(sum_over_lanes(dot(four_of(keys), four_of(keys))) + net.epsilon) : 0;
    const float decay = decays[step];
    __syncthreads();

    if (part == key || (part == query && own.has(step))) {
      float total = 0;
#pragma unroll
      for (unsigned other = 0; other < step_warps; ++other) total += partials[part][other][column];
      if (part == query) answers[step][column] = decay * total;
      if (part == key)
        deltas[step][column] = betas[step] * key_factor * fmaf(-decay * key_factor, total, mixed[step][value][column]);
    }
    __syncthreads();
  }

  // The result goes first, or its shuffles would queue up behind the state.
  if (warp < own.steps && own.has(warp) && own.run.first_step + warp >= own.run.first_new_step) {
    // The new state's answer follows from the old one's, which spares a second sum over the block.
    const float4 queries = four_of(mixed[warp][query]);
    const float query_factor = rsqrtf((sum_over_lanes(dot(queries, queries)) + net.epsilon) * delta_size);
    const float overlap = sum_over_lanes(dot(queries, four_of(mixed[warp][key])));
    output.store(net, out, times(query_factor, add_times(four_of(answers[warp]), overlap, four_of(deltas[warp]))));
  }
  if (const unsigned step = step_warps - 1 - warp; step < own.steps && own.has(step)) {
    if (const unsigned save = own.save(step); net.is_log(save)) {
      StepLog& log = StepLog::of(net, save - net.slots, head);
      reinterpret_cast<float4*>(log.key)[lane] = four_of(mixed[step][key]);
      reinterpret_cast<float4*>(log.delta)[lane] = four_of(deltas[step]);
      if (lane == 0) log.decay = decays[step];
    }
  }
  if (const unsigned slot = slot_after(own.steps - 1); slot < net.slots) finish_step(own.steps - 1, slot);
}

}  // namespace ntx::detail::cuda
