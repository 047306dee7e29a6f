// A gated delta net in prefill: 32 steps at a time, as matmuls on the TF32 tensor cores.
//
// Let G be the sums of a piece's log decays, and S the state before it. Its steps add the outer products of their keys
// and D = T (V - e^G K S), where T = (I + A)⁻¹ diag(beta) and A[i][j] = beta[i] e^(G[i] - G[j]) K[i]·K[j] for j < i.
// Their results are e^G Q S + P D, where P[i][j] = e^(G[i] - G[j]) Q[i]·K[j] for j <= i. T and P do not depend on S,
// so one kernel finds them for all pieces at once, and a second carries S from piece to piece.
//
// Queries and keys stay as the convolution left them. Their lengths go into the factors, and are those of the numbers
// as the tensor cores cut them off.
#pragma once

#include "delta_head.cuh"

namespace ntx::detail::cuda {

inline constexpr unsigned piece_steps = StatePiece::most_steps;
inline constexpr unsigned chunk_warps = 4;
inline constexpr unsigned chunk_threads = chunk_warps * warp_size;
static_assert(piece_steps == warp_size);

struct alignas(16) StepRecord {
  float t[piece_steps];
  float p[piece_steps];
  float recall;  ///< e^G, over the key's length.
  float answer;  ///< e^G, over the query's length.
  float write;   ///< The decay from this step to the piece's end, over the key's length.
  float decay;   ///< Of the whole piece.
};
static_assert(sizeof(StepRecord) == DeltaNet::record_floats * sizeof(float));

inline __device__ StepRecord& record_of(const DeltaNet& net, unsigned step, unsigned head) {
  return reinterpret_cast<StepRecord*>(net.records)[step * net.shape.value_heads + head];
}

struct PieceDots {
  float dots[2][piece_steps][piece_steps + 1];  // Of the queries, and of the keys, with the keys.
  float squares[2][piece_steps];
};

/// A warp takes 16 queries or keys. `own_row` is that of the lane's step.
inline __device__ void multiply_with_keys(const DeltaNet& net, unsigned key_head, unsigned own_row, PieceDots& to) {
  const unsigned which = warp_index() / 2;
  const unsigned first = warp_index() % 2 * 16;
  const unsigned quad = lane_index() / 4;
  const unsigned member = lane_index() % 4;
  const auto start = [&](unsigned step, unsigned channel) {
    const float* const row = net.convolution.out.row(__shfl_sync(whole_warp, own_row, static_cast<int>(step)));
    return reinterpret_cast<const uint4*>(row + channel) + member;
  };
  const unsigned channel = which == 0 ? net.shape.query_channel(key_head) : net.shape.key_channel(key_head);
  const uint4* const left[2] = {start(first + quad, channel), start(first + quad + 8, channel)};
  const uint4* right[4];
#pragma unroll
  for (unsigned n = 0; n < 4; ++n) right[n] = start(8 * n + quad, net.shape.key_channel(key_head));

  float sums[4][4] = {};
  float squares[2] = {};
#pragma unroll
  for (unsigned k = 0; k < delta_size / 4; k += 4) {
    const uint4 a[2] = {left[0][k], left[1][k]};
#pragma unroll
    for (unsigned n = 0; n < 4; ++n) {
      const uint4 b = right[n][k];
      mma_tf32(sums[n], {a[0].x, a[1].x, a[0].y, a[1].y}, b.x, b.y);
      mma_tf32(sums[n], {a[0].z, a[1].z, a[0].w, a[1].w}, b.z, b.w);
    }
    const auto cut = [](unsigned bits) { return __uint_as_float(bits & 0xffffe000U); };
#pragma unroll
    for (unsigned r = 0; r < 2; ++r) {
      const float4 numbers{cut(a[r].x), cut(a[r].y), cut(a[r].z), cut(a[r].w)};
      squares[r] += dot(numbers, numbers);
    }
  }
#pragma unroll
  for (unsigned i = 0; i < 16; ++i)
    to.dots[which][first + quad + i / 2 % 2 * 8][i / 4 * 8 + 2 * member + i % 2] = sums[i / 4][i % 4];
#pragma unroll
  for (unsigned r = 0; r < 2; ++r) {
    const float total = sum_over_lanes<4>(squares[r]);
    if (member == 0) to.squares[which][first + quad + 8 * r] = total;
  }
}

/// The grid is (pieces, key heads). A lane stands for a step, and for that column of T and P.
static __global__ void __launch_bounds__(chunk_threads) prepare_pieces(const __grid_constant__ DeltaNet net) {
  __shared__ PieceDots shared;
  __shared__ __align__(16) float all_a[chunk_warps][piece_steps][piece_steps];
  await_turn();
  const Recurrence& recurrence = net.convolution.recurrence;
  const StatePiece piece = recurrence.pieces[blockIdx.x];
  const unsigned lane = lane_index();
  const bool exists = lane < piece.steps;
  const unsigned row = recurrence.steps[piece.first_step + min(lane, piece.steps - 1)].row;
  multiply_with_keys(net, blockIdx.y, row, shared);
  __syncthreads();

  const float query_factor = rsqrtf((shared.squares[0][lane] + net.epsilon) * delta_size);
  const float key_factor = rsqrtf(shared.squares[1][lane] + net.epsilon);
  const auto of_step = [](float value, unsigned step) {
    return __shfl_sync(whole_warp, value, static_cast<int>(step));
  };
  const auto rounded = [](float value) { return __uint_as_float(to_tf32(value)); };
  auto& a = all_a[warp_index()];
  for (unsigned head = blockIdx.y + warp_index() * net.shape.key_heads; head < net.shape.value_heads;
       head += chunk_warps * net.shape.key_heads) {
    const float beta = exists ? net.beta(row, head) : 0;
    // Beyond this nothing is left of the state, and the differences of larger sums would lose their digits.
    constexpr float total_loss = -32;
    const float log_decay = exists ? net.log_decay(row, head) : 0;
    float sum = log_decay < total_loss ? total_loss : log_decay;
#pragma unroll
    for (unsigned distance = 1; distance < warp_size; distance *= 2) {
      const float earlier = __shfl_up_sync(whole_warp, sum, distance);
      if (lane >= distance) sum += earlier;
    }
    __syncwarp();
#pragma unroll 4
    for (unsigned i = 0; i < piece_steps; ++i) {
      const float since = of_step(sum, i) - sum;
      const float fade = lane <= i ? __expf(since) * key_factor : 0;
      a[i][lane] = of_step(beta * key_factor, i) * fade * shared.dots[1][i][lane];
      const float p = of_step(query_factor, i) * fade * shared.dots[0][i][lane];
      if (i < piece.steps) record_of(net, piece.first_step + i, head).p[lane] = rounded(p);
    }
    __syncwarp();
    float t[piece_steps];
#pragma unroll
    for (unsigned i = 0; i < piece_steps; ++i) {
      t[i] = i == lane ? beta : 0;
#pragma unroll
      for (unsigned j = 0; j < i; ++j) t[i] = fmaf(-a[i][j], t[j], t[i]);
      if (i < piece.steps) record_of(net, piece.first_step + i, head).t[lane] = rounded(t[i]);
    }
    const float total = of_step(sum, piece_steps - 1);
    if (!exists) continue;
    StepRecord& own = record_of(net, piece.first_step + lane, head);
    own.recall = expf(sum) * key_factor;
    own.answer = expf(sum) * query_factor;
    own.write = expf(total - sum) * key_factor;
    own.decay = expf(total);
  }
}

/// A piece in shared memory. The padding keeps four rows in different banks, and steps past its end are zeros.
struct StagedPiece {
  struct PaddedRecord : StepRecord {
    float padding[4];
  };

  float queries[piece_steps][delta_size + 8];
  float keys[piece_steps][delta_size + 8];
  PaddedRecord records[piece_steps];

  /// `own_row` is that of the lane's step.
  __device__ void fetch(const DeltaNet& net, unsigned head, const StatePiece& piece, unsigned own_row) {
    const unsigned column = 4 * lane_index();
#pragma unroll
    for (unsigned i = 0, step = warp_index(); i < piece_steps / chunk_warps; ++i, step += chunk_warps) {
      const float* const row = net.convolution.out.row(__shfl_sync(whole_warp, own_row, static_cast<int>(step)));
      const unsigned bytes = step < piece.steps ? 16 : 0;
      copy_async(&queries[step][column], row + net.shape.query_channel(head) + column, bytes);
      copy_async(&keys[step][column], row + net.shape.key_channel(head) + column, bytes);
      if (column >= DeltaNet::record_floats) continue;
      const StepRecord& record = record_of(net, piece.first_step + (bytes > 0 ? step : 0), head);
      copy_async(reinterpret_cast<float*>(&records[step]) + column, reinterpret_cast<const float*>(&record) + column,
                 bytes);
    }
  }
};

/// A warp's 16 columns of a state, transposed, in the tensor cores' sums. A sum does not care in which order its terms
/// come, so sums can serve as the next matmul's left side without passing between lanes.
class WarpState {
 public:
  /// 16 values by the steps of a piece: sum i of tile n is for value quad + i / 2 * 8 and step_of(n, i).
  using Steps = float[piece_steps / 8][4];
  static __device__ unsigned step_of(unsigned n, unsigned i) { return 8 * n + lane_index() % 4 * 2 + i % 2; }
  static __device__ unsigned value_of(unsigned i) { return lane_index() / 4 + i / 2 * 8; }

  /// `columns` is the warp's first in a state of [key][value].
  __device__ void load(const float* columns) {
#pragma unroll
    for (unsigned i = 0; i < 4 * tiles; ++i) sums_[i / 4][i % 4] = columns[index_of(i)];
  }
  __device__ void store(float* columns) const {
#pragma unroll
    for (unsigned i = 0; i < 4 * tiles; ++i) columns[index_of(i)] = sums_[i / 4][i % 4];
  }

  /// `column` is the warp's first.
  __device__ void redo(const StepLog& log, unsigned column) {
#pragma unroll
    for (unsigned i = 0; i < 4 * tiles; ++i) {
      float& sum = sums_[i / 4][i % 4];
      sum = fmaf(log.key[step_of(i / 4, i % 4)], log.delta[column + value_of(i % 4)], log.decay * sum);
    }
  }

  __device__ void advance(const StagedPiece& piece, const Steps& values, Steps& results) {
    const unsigned quad = lane_index() / 4;
    const unsigned pair = lane_index() % 4 * 2;
    Steps missing = {};
#pragma unroll
    for (unsigned t = 0; t < tiles; ++t) {
      const Left state = left_side(sums_[t]);
#pragma unroll
      for (unsigned n = 0; n < step_tiles; ++n) {
        multiply(missing[n], state, &piece.keys[8 * n + quad][8 * t + pair]);
        multiply(results[n], state, &piece.queries[8 * n + quad][8 * t + pair]);
      }
    }
#pragma unroll
    for (unsigned i = 0; i < 4 * step_tiles; ++i) {
      const StepRecord& record = piece.records[step_of(i / 4, i % 4)];
      missing[i / 4][i % 4] = fmaf(-record.recall, missing[i / 4][i % 4], values[i / 4][i % 4]);
      results[i / 4][i % 4] *= record.answer;
    }
    Steps deltas = {};
    add_triangle(deltas, missing, [&](unsigned step) { return piece.records[step].t; });
    add_triangle(results, deltas, [&](unsigned step) { return piece.records[step].p; });

    const float decay = piece.records[0].decay;
#pragma unroll
    for (unsigned i = 0; i < 4 * tiles; ++i) sums_[i / 4][i % 4] *= decay;
#pragma unroll
    for (unsigned n = 0; n < step_tiles; ++n) {
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) deltas[n][i] *= piece.records[step_of(n, i)].write;
      const Left written = left_side(deltas[n]);
#pragma unroll
      for (unsigned t = 0; t < tiles; ++t) {
        mma_tf32(sums_[t], written.bits, __float_as_uint(piece.keys[8 * n + pair][8 * t + quad]),
                 __float_as_uint(piece.keys[8 * n + pair + 1][8 * t + quad]));
      }
    }
  }

 private:
  static constexpr unsigned tiles = delta_size / 8;
  static constexpr unsigned step_tiles = piece_steps / 8;

  struct Left {
    unsigned bits[4];
  };

  static __device__ unsigned index_of(unsigned i) { return step_of(i / 4, i % 4) * delta_size + value_of(i % 4); }
  static __device__ Left left_side(const float (&sums)[4]) {
    return {{to_tf32(sums[0]), to_tf32(sums[2]), to_tf32(sums[1]), to_tf32(sums[3])}};
  }
  static __device__ void multiply(float (&sums)[4], const Left& left, const float* two) {
    const uint2 right = *reinterpret_cast<const uint2*>(two);
    mma_tf32(sums, left.bits, right.x, right.y);
  }

  /// sums[step] += the sum over the steps j up to it of row(step)[j] * terms[j]
  template <class Row>
  static __device__ void add_triangle(Steps& sums, const Steps& terms, const Row& row) {
#pragma unroll
    for (unsigned t = 0; t < step_tiles; ++t) {
      const Left left = left_side(terms[t]);
#pragma unroll
      for (unsigned n = t; n < step_tiles; ++n)
        multiply(sums[n], left, row(8 * n + lane_index() / 4) + 8 * t + lane_index() % 4 * 2);
    }
  }

  float sums_[tiles][4] = {};
};

inline constexpr unsigned blocks_a_state = delta_size / (16 * chunk_warps);

/// The grid is (value heads * blocks_a_state, runs). Writes `out`'s floats, before their norm.
static __global__ void __launch_bounds__(chunk_threads)
    carry_states(const __grid_constant__ DeltaNet net, const __grid_constant__ Operand out) {
  auto& stages = shared_memory<StagedPiece[2]>();
  await_turn();
  const Recurrence& recurrence = net.convolution.recurrence;
  const StateRun run = recurrence.runs[blockIdx.y];
  const unsigned head = blockIdx.x / blocks_a_state;
  const unsigned column = (blockIdx.x % blocks_a_state * chunk_warps + warp_index()) * 16;
  // Where a piece lies is loaded two turns ahead, and its numbers one.
  struct Place {
    StatePiece piece;
    unsigned row;
  };
  const auto place = [&](unsigned index, unsigned first_step) {
    return Place{recurrence.pieces[run.first_piece + min(index, run.pieces - 1)],
                 recurrence.steps[min(first_step + lane_index(), recurrence.step_count - 1)].row};
  };
  const auto after = [&](unsigned index, const Place& last) {
    return place(index, last.piece.first_step + last.piece.steps);
  };
  const auto row_of = [](const Place& own, unsigned step) {
    return __shfl_sync(whole_warp, own.row, static_cast<int>(step));
  };
  Place now = place(0, run.first_step);
  stages[0].fetch(net, head, now.piece, now.row);
  commit_copies();
  Place next = after(1, now);
  WarpState state;
  if (run.from.base != no_slot) state.load(net.state(run.from.base, head) + column);
#pragma unroll 1
  for (unsigned step = 0; run.from.has_log(step); ++step)
    state.redo(StepLog::of(net, run.from.log(step), head), column);

  for (unsigned index = 0; index < run.pieces; ++index) {
    WarpState::Steps values;
#pragma unroll
    for (unsigned i = 0; i < 16; ++i) {
      const unsigned step = WarpState::step_of(i / 4, i % 4);
      const float* const row = net.convolution.out.row(row_of(now, step)) + net.shape.value_channel(head) + column;
      values[i / 4][i % 4] = step < now.piece.steps ? row[WarpState::value_of(i % 4)] : 0;
    }
    const Place later = after(index + 2, next);
    await_copies<0>();
    __syncthreads();
    if (index + 1 < run.pieces) stages[(index + 1) % 2].fetch(net, head, next.piece, next.row);
    commit_copies();

    WarpState::Steps results = {};
    state.advance(stages[index % 2], values, results);
#pragma unroll
    for (unsigned i = 0; i < 16; ++i) {
      const unsigned step = WarpState::step_of(i / 4, i % 4);
      float* const row = out.values(row_of(now, step)) + head * delta_size + column;
      if (step < now.piece.steps && now.piece.first_step + step >= run.first_new_step)
        row[WarpState::value_of(i % 4)] = results[i / 4][i % 4];
    }
    if (now.piece.save != no_slot) state.store(net.state(now.piece.save, head) + column);
    now = next;
    next = later;
  }
}

/// The grid is (rows, heads / chunk_warps).
static __global__ void __launch_bounds__(chunk_threads)
    finish_results(const __grid_constant__ DeltaNet net, const __grid_constant__ Operand out) {
  await_turn();
  const unsigned head = blockIdx.y * chunk_warps + warp_index();
  if (head >= net.shape.value_heads) return;
  const float4 result = reinterpret_cast<const float4*>(out.values(blockIdx.x) + head * delta_size)[lane_index()];
  DeltaOutput{net, blockIdx.x, head}.store(net, out, result);
}

}  // namespace ntx::detail::cuda
