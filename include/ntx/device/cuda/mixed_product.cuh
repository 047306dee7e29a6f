// The down matrices of a row's experts, and the weighted sum of their results, in one launch. A block has the same few
// rows of every expert, and each expert has some of its warps.
#pragma once

#include <algorithm>
#include <bit>

#include "ntx/device/cuda/strip_ring.cuh"
#include "ntx/device/routing.hpp"

namespace ntx::detail::cuda {

struct MixedWork {
  VectorInput input;  ///< A row has all its experts' activations.
  const RowGroup* groups;
  Rounds rounds;
  unsigned tile_rows;
  unsigned expert_bits;  ///< An expert has 2 to the power of this many threads.
  Product down;
  Mixing mixing;
};

/// The grid is (tiles, rows of the batch).
template <Unpacked F>
__global__ void __launch_bounds__(vector_threads, 1) mixed_product(const __grid_constant__ MixedWork work) {
  auto& shared = VectorShared<F>::of_block();
  const Mixing& mixing = work.mixing;
  const Rounds& rounds = work.rounds;
  await_turn();
  const unsigned rank = __shfl_sync(whole_warp, threadIdx.x >> work.expert_bits, 0);
  const unsigned thread = threadIdx.x - (rank << work.expert_bits);
  const bool has_expert = rank < mixing.used;
  const unsigned choice = blockIdx.y * mixing.used + (has_expert ? rank : 0);
  const RowGroup own{{work.groups[choice].weights[work.down.slice]}, 0, 0, work.groups[choice].expert};
  RowQuantizer<1> quantizer{work.input, blockIdx.y};
  const unsigned first_row = blockIdx.x * work.tile_rows;
  const unsigned rows = min(work.tile_rows, work.down.out.width - first_row);
  const bool multiplies = has_expert && own.weights[0] != nullptr;
  fetch_codebook<F, vector_threads>();
  StripRing<F> ring{shared,  rounds,
                    thread,  own.weights[0] + std::size_t{first_row} * rounds.row_bytes,
                    nullptr, multiplies ? rows : 0};

  std::byte* const quantized = shared.rings + rounds.quantized_at;
  quantizer.template finish<Recipe::Kind::none>({quantized, work.input.width});
  __syncthreads();
  const auto activations = ring.template take<1>(quantized, work.input.width, has_expert ? rank * rounds.groups : 0);
  if (rounds.free_slots < VectorShared<F>::depth) {
    __syncthreads();
    ring.fill_up();
  }

  // These loads are hidden behind the weights'.
  const Outlet outlet{work.down, work.down.bias_of(own), first_row};
  const unsigned own_rows = has_expert ? rows : 0;
  const auto given_for = [&](unsigned row) {
    if (!multiplies && row < own_rows) return mixing.result(choice)[first_row + row];
    return outlet.bias_of(row, row < own_rows);
  };
  float given = given_for(thread);
  const float weight = mixing.choices[choice].weight;
  const unsigned column = first_row + threadIdx.x;
  float sum = threadIdx.x < rows ? mixing.start(blockIdx.y, column, mixing.shared_weight(blockIdx.y)) : 0;
  await_codebook<F, VectorShared<F>::depth>();
  const unsigned expert_sums = rounds.teams * rows;
  float* const sums = shared.sums + rank * expert_sums;
  ring.multiply(activations, 1, sums);
  __syncthreads();

#pragma unroll 1
  for (unsigned row = thread; row < own_rows; given = given_for(row += 1U << work.expert_bits))
    sums[row] = multiplies ? outlet.finished(rounds.total(sums + row, rows), given) : given;
  if (has_expert && thread == 0) shared.squares[rank] = weight;
  __syncthreads();
  if (threadIdx.x >= rows) return;
#pragma unroll 2
  for (unsigned each = 0; each < mixing.used; ++each)
    sum = fmaf(shared.squares[each], shared.sums[each * expert_sums + threadIdx.x], sum);
  mixing.residual.row(blockIdx.y)[column] = sum;
}

/// Returns false unless a block has room for a row of every expert.
template <Unpacked F>
bool multiply_mixed(const Operand& operand, const Product& down, const Mixing& mixing, const Stream& stream) {
  const unsigned expert_threads = std::bit_floor(vector_threads / mixing.used);
  const unsigned all_columns = mixing.used * operand.width;
  if (expert_threads < warp_size || all_columns > widest_vector) return false;
  const Rounds rounds = Rounds::of<F>(operand.width, expert_threads, all_columns);
  if (rounds.rows == 0) return false;
  const unsigned most_rows = std::min(VectorShared<F>::most_sums / rounds.teams / mixing.used, vector_threads);
  const unsigned rows = mixing.residual.rows;
  const unsigned blocks = std::max(stream.multiprocessors / rows, 1U);
  const unsigned tile_rows = blocks_for(down.out.width, blocks * blocks_for(down.out.width, blocks * most_rows));
  const MixedWork work{VectorInput{{operand.storage, rows, all_columns}},
                       operand.grouping.groups,
                       rounds,
                       tile_rows,
                       static_cast<unsigned>(std::countr_zero(expert_threads)),
                       down,
                       mixing};
  launch<mixed_product<F>>(stream, vector_grid<F>({blocks_for(down.out.width, tile_rows), rows}, stream), work);
  return true;
}

}  // namespace ntx::detail::cuda
