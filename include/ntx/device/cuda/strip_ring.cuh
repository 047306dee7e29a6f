// How a block's warps stream quantised weights past a row of activations, or a few.
//
// A block takes a few rows in each round. A lane keeps 64 activations of each row in registers, and a warp streams its
// strip of round after round through a ring of its own. The order of summation depends on the width alone.
//
// Four warps share a scheduler, so a hundred instructions before the first fetch cost a third of a microsecond, and a
// small matrix takes only a few. The host therefore works out all that it can, and no kernel divides.
#pragma once

#include <algorithm>
#include <bit>

#include "ntx/device/cuda/products.cuh"
#include "ntx/device/cuda/vector_input.cuh"

namespace ntx::detail::cuda {

template <Unpacked F>
struct VectorShared {
  static constexpr unsigned ring_bytes = 90 * 1024 - codebook_bytes<F>;
  static constexpr unsigned most_sums = 2048;
  static constexpr unsigned strip_bytes = warp_size * lane_columns / F::block_values * sizeof(typename F::Block);
  static constexpr unsigned slot_bytes = blocks_for(strip_bytes + most_skip<F>, 16) * 16;
  static constexpr unsigned slot_stride = vector_warps * slot_bytes;
  static constexpr unsigned depth = ring_bytes / slot_stride;
  static_assert(depth >= 2 && few_vectors * QuantizedRow::bytes(widest_few_vectors) <= ring_bytes);

  static __device__ VectorShared& of_block() {
    return shared_memory<VectorShared, most_shared_bytes - codebook_bytes<F>>();
  }

  std::byte rings[ring_bytes];  ///< [slot][warp]. The quantised activations pass through its end.
  float sums[most_sums];        ///< [team][row][row of the activations]
  float squares[vector_warps];
};

/// How some threads share the rows of a round. A row has whole teams, and a team adds up its lanes' products. Where
/// whole warps would leave many lanes idle, teams are smaller, and a warp's strip may span several rows.
struct Rounds {
  static constexpr unsigned least_lanes = 4;  ///< They cover a block of 256.
  static constexpr unsigned unit_bits = 20;   ///< Of `inverse`. Exact for the numbers of a block's threads.

  /// `threads` share a matrix, and the block quantises `vectors` rows of `all_columns`.
  template <Unpacked F>
  static Rounds of(unsigned width, unsigned threads, unsigned all_columns, unsigned vectors = 1) {
    constexpr unsigned most_small_teams = 6;  // Each takes room for its sums, which shortens the tiles.
    Rounds best{};
    for (unsigned lanes = warp_size; lanes >= least_lanes; lanes /= 2) {
      const unsigned teams = blocks_for(width, lanes * lane_columns);
      const unsigned rows = vector_threads / lanes / teams;
      if (rows > best.rows && (lanes == warp_size || teams <= most_small_teams))
        best = {rows, teams, static_cast<unsigned>(std::countr_zero(lanes))};
    }
    best.row_threads = best.teams << best.lane_bits;
    best.inverse = blocks_for(1U << unit_bits, best.row_threads);
    best.rows = threads / best.row_threads;
    best.row_bytes = bytes_of_row<F>(width);
    best.groups = width / Operand::group;
    best.quantized_at = VectorShared<F>::ring_bytes - vectors * QuantizedRow::bytes(all_columns);
    best.free_slots = std::min(best.quantized_at / VectorShared<F>::slot_stride, VectorShared<F>::depth);
    return best;
  }

  __device__ unsigned row_of(unsigned thread) const { return thread * inverse >> unit_bits; }

  /// A lane gets its team's sum of `values[lane % Count]`. Lanes first trade the values that they do not keep, which
  /// takes fewer shuffles than a sum for each.
  template <unsigned Count>
  __device__ float sum(float (&values)[Count]) const {
    static_assert(Count <= least_lanes);
#pragma unroll
    for (unsigned distance = 1; distance < Count; distance *= 2) {
#pragma unroll
      for (unsigned i = 0; i < Count / distance / 2; ++i)
        values[i] = trade_sums(values[2 * i], values[2 * i + 1], distance);
    }
    float value = values[0];
#pragma unroll
    for (unsigned bit = 0; 1U << bit < warp_size; ++bit) {
      if (1U << bit < Count) continue;
      const float other = __shfl_xor_sync(whole_warp, value, 1 << bit);
      if (1U << bit < least_lanes || bit < lane_bits) value += other;
    }
    return value;
  }

  /// Adds up a row's teams, whose sums lie `stride` apart.
  __device__ float total(const float* sums, unsigned stride) const {
    float all = sums[0];
#pragma unroll 1
    for (unsigned team = 1; team < teams; ++team) all += sums[team * stride];
    return all;
  }

  unsigned rows;   ///< In a round.
  unsigned teams;  ///< In a row.
  unsigned lane_bits;
  unsigned row_threads;
  unsigned inverse;  ///< Of that.
  unsigned row_bytes;
  unsigned groups;        ///< In a row.
  unsigned quantized_at;  ///< In the rings.
  unsigned free_slots;    ///< Those before that.
};

/// A warp's strip of each round of a tile, on its way through shared memory.
template <Unpacked F>
class StripRing {
  using Shared = VectorShared<F>;

 public:
  /// `thread` counts among those that share the tile, whose `rows` start at `tile`. If `more` is not null, as many rows
  /// follow from there. Fills the slots that the quantised activations do not pass through.
  __device__ StripRing(Shared& shared, const Rounds& rounds, unsigned thread, const std::byte* tile,
                       const std::byte* more, unsigned rows)
      : rounds_{rounds},
        slots_{shared.rings + warp_index() * Shared::slot_bytes},
        own_row_{rounds.row_of(thread)},
        pair_{thread - own_row_ * rounds.row_threads},
        round_bytes_{rounds.rows * rounds.row_bytes},
        own_{static_cast<int>(16 * lane_index())},
        own_slots_{held(shared_address(slots_) + own_)},
        ends_at_{static_cast<int>(held(-own_))} {
    const auto start_of = [&](unsigned first, unsigned row) {
      return row * rounds.row_bytes + (first - row * rounds.row_threads) * Shared::strip_bytes / warp_size;
    };
    const unsigned first = __shfl_sync(whole_warp, thread, 0);
    first_row_ = rounds.row_of(first);
    start_ = start_of(first, first_row_);
    const unsigned end = min(start_of(first + warp_size, rounds.row_of(first + warp_size)), round_bytes_);
    rows_ = first_row_ < rounds.rows ? rows : 0;
    length_ = static_cast<int>(end - start_) - own_;
    left_ = first_row_ < rows_ ? static_cast<int>(rows * rounds.row_bytes - start_) - own_ : nothing;
    more_left_ = more != nullptr ? left_ : nothing;
    next_ = tile + start_ + own_;
    more_ = more + start_ + own_;
    skips_[0] = skip_of<F>(next_);
    skips_[1] = skip_of<F>(more_);
#pragma unroll
    for (unsigned slot = 0; slot < Shared::depth; ++slot) {
      if (slot < rounds.free_slots) fetch(slot * Shared::slot_stride);
    }
  }

  template <unsigned Rows>
  __device__ LaneActivations<F, Rows> take(std::byte* quantized, unsigned width, unsigned first_group) const {
    return {quantized, width, first_group, rounds_.groups, pair_, own_row_ * rounds_.row_bytes - start_};
  }

  /// Once the whole block has taken its activations.
  __device__ void fill_up() {
#pragma unroll 1
    for (unsigned slot = rounds_.free_slots; slot < Shared::depth; ++slot) fetch(slot * Shared::slot_stride);
  }

  /// Multiplies the tile, and then any more, and fills `sums`: [team][matrix][row][row of the activations].
  template <unsigned Rows>
  __device__ void multiply(const LaneActivations<F, Rows>& activations, unsigned matrices, float* sums) {
    const unsigned team = pair_ >> rounds_.lane_bits;
    // A team's first lanes store its sums, up to the tile's last row.
    const bool stores = pair_ - (team << rounds_.lane_bits) < Rows && own_row_ < rounds_.rows;
    const int least_left = static_cast<int>(held(stores ? own_row_ - first_row_ : ~0U >> 1));
    unsigned slot = 0;
#pragma unroll 1
    for (unsigned matrix = 0; matrix < matrices; ++matrix) {
      float* to = sums + ((team * matrices + matrix) * rows_ + own_row_) * Rows + pair_ % Rows;
      unsigned skip = matrix == 0 ? skips_[0] : skips_[1];
#pragma unroll 1
      for (int left = static_cast<int>(rows_ - first_row_); left > 0; left -= static_cast<int>(rounds_.rows)) {
        await_copies<Shared::depth - 1>();
        __syncwarp();
        float parts[Rows] = {};
        activations.dot({slots_ + slot, skip}, parts);
        __syncwarp();
        fetch(slot);
        slot = slot == (Shared::depth - 1) * Shared::slot_stride ? 0 : slot + Shared::slot_stride;
        if constexpr (most_skip<F> > 0) skip = (skip + round_bytes_) % 16;
        const float sum = rounds_.sum(parts);
        if (left > least_left) *to = sum;
        to += rounds_.rows * Rows;
      }
    }
  }

 private:
  static constexpr int nothing = -(1 << 30);

  __device__ void fetch(unsigned slot) {
    const unsigned skip = skip_of<F>(next_);
    const int end = static_cast<int>(skip) + min(length_, left_);
#pragma unroll
    for (int at = 0; at < int{Shared::slot_bytes}; at += 16 * warp_size) {
      if (at < end) copy_async(own_slots_ + slot + at, next_ - skip + at);
    }
    commit_copies();
    left_ -= static_cast<int>(round_bytes_);
    const bool ends = left_ <= ends_at_;
    next_ = ends ? more_ : next_ + round_bytes_;
    left_ = ends ? more_left_ : left_;
    more_left_ = ends ? nothing : more_left_;
  }

  const Rounds& rounds_;
  std::byte* slots_;
  unsigned own_row_;  // In a round.
  unsigned pair_;     // Of groups, in that row.
  unsigned round_bytes_;
  int own_;  // This lane's first byte of a strip, which the addresses and the lengths below count from.
  unsigned own_slots_;
  int ends_at_;  // What is left for this lane when nothing is for the warp.
  // The warp's.
  unsigned first_row_;
  unsigned start_;  // Its strip's first byte in a round.
  unsigned rows_;   // The tile's, or 0 if it has no part in them.
  unsigned skips_[2];
  // Of the next fetch.
  int length_;
  int left_;  // To the tile's end.
  const std::byte* next_;
  int more_left_;
  const std::byte* more_;
};

/// Blocks that start early would pair up on the multiprocessors that happen to be free, so none may have room for two.
template <Unpacked F>
Grid vector_grid(const dim3& blocks, const Stream& stream) {
  return {blocks, vector_threads,
          std::max<std::size_t>(sizeof(VectorShared<F>), stream.overlaps_launches ? stream.real.shared_bytes / 2 : 0)};
}

}  // namespace ntx::detail::cuda
