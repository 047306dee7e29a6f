// A run of a few steps through a recurrent layer, for a grid of (heads, runs, 1 or steps).
#pragma once

#include "ntx/device/cuda/launch.cuh"
#include "ntx/device/rowwise/convolution.hpp"

namespace ntx::detail::cuda {

/// One of `Count` registers, which an index would move to memory. Past the last, it is the first.
template <unsigned Count, class T>
__device__ T pick(const T* all, unsigned index) {
  T found = all[0];
#pragma unroll
  for (unsigned each = 1; each < Count; ++each) found = each == index ? all[each] : found;
  return found;
}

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
  /// Whether it stores a warp's part of the states. If another block can, that is not the warp with its result.
  __device__ bool has_part_of(unsigned warp) const {
    return Steps == 1 || gridDim.z == 1 || (warp + 1) % steps == blockIdx.z;
  }

  /// The slot or log for the state after that step. A whole warp calls it.
  __device__ unsigned save(unsigned step) const {
    if (Steps == 1) return piece_.save;
    const bool ends = lane_index() < run.pieces && piece_.first_step + piece_.steps == run.first_step + step + 1;
    return __reduce_min_sync(whole_warp, ends ? piece_.save : no_slot);
  }

  /// How many steps lead to the last state that goes to one of so many slots. A whole warp calls it.
  __device__ unsigned steps_to_last_slot(unsigned slots) const {
    if (Steps == 1) return piece_.save < slots ? 1 : 0;
    const bool saves = lane_index() < run.pieces && piece_.save < slots;
    return __reduce_max_sync(whole_warp, saves ? piece_.first_step + piece_.steps - run.first_step : 0);
  }

  __device__ unsigned row(unsigned step) const { return pick<Steps>(rows, step); }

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
  __device__ ChannelWindow(const Convolution& convolution, const BriefRun<Steps>& own)
      : convolution_{convolution}, own_{own} {}

  __device__ void load(unsigned channel) {
    channel_ = channel;
    const StateRun& run = own_.run;
#pragma unroll
    for (unsigned i = 0; i < reach; ++i)
      inputs_[i] = run.position + i >= reach ? remembered(run.from.slot, run.position + i - reach) : 0;
#pragma unroll
    for (unsigned step = 0; step < Steps; ++step) inputs_[reach + step] = convolution_.in.row(own_.rows[step])[channel];
#pragma unroll
    for (unsigned tap = 0; tap <= reach; ++tap) taps_[tap] = convolution_.weights[channel * Convolution::taps + tap];
  }

  __device__ float result(unsigned step) const {
    float sum = 0;
#pragma unroll
    for (unsigned tap = 0; tap <= reach; ++tap) sum = fmaf(taps_[tap], inputs_[step + tap], sum);
    return __fdividef(sum, 1 + __expf(-sum));
  }

  /// A lone step in place writes only the ring's spare entry, since other heads still read the rest.
  __device__ void save() const {
#pragma unroll 1
    for (unsigned step = Steps > 1 ? blockIdx.z : 0; step < own_.steps && own_.has(step); ++step) {
      const unsigned slot = own_.save(step);
      const unsigned position = own_.run.position + step;
#pragma unroll
      for (unsigned back = 0; back < reach; ++back) {
        if (slot != no_slot && back <= position && (back == 0 || slot != own_.run.from.slot))
          remembered(slot, position - back) = pick<Steps>(inputs_ + reach - back, step);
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

}  // namespace ntx::detail::cuda
