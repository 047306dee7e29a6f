// A warp has a group of rows, and each lane one of them. Every block rounds the vector for itself, which takes less
// time than a launch for that.
#include "ntx/device/shortlisting.hpp"

#include "block_team.cuh"
#include "launchers.hpp"
#include "ntx/device/cuda/launch.cuh"

namespace ntx::detail::cuda {
namespace {

constexpr unsigned shortlisting_threads = 512;
constexpr unsigned warps = shortlisting_threads / warp_size;
// A large GPU then takes all groups in one wave. RTX cards hold fewer threads.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
constexpr unsigned resident_blocks = 4;
#else
constexpr unsigned resident_blocks = 3;
#endif
static_assert(Signs::members == warp_size);

/// The whole block calls it.
__device__ void round_vector(const Shortlisting& op, BitPlanes* rounded) {
  const float squares = BlockTeam<shortlisting_threads>::sum(
      op.width(), [&](unsigned column) { return op.value(column) * op.value(column); });
  const float unit = BitPlanes::levels_a_unit(squares, op.width());
#pragma unroll 4
  for (unsigned column = threadIdx.x; column < op.width(); column += shortlisting_threads) {
    const unsigned level = BitPlanes::level_of(op.value(column) * unit);
#pragma unroll
    for (unsigned plane = 0; plane < BitPlanes::count; ++plane) {
      const unsigned word = __ballot_sync(whole_warp, (level >> plane) % 2);
      if (lane_index() == 0)
        rounded[column / ColumnBits::columns].planes[plane].words[column % ColumnBits::columns / 32] = word;
    }
  }
  __syncthreads();
}

/// Counting bits is four times as slow as logic, so an adder first turns three words into two.
__device__ unsigned count_differences(const uint4& signs, const ColumnBits& plane) {
  const uint4 words = reinterpret_cast<const uint4&>(plane);
  const unsigned x = signs.x ^ words.x;
  const unsigned y = signs.y ^ words.y;
  const unsigned z = signs.z ^ words.z;
  return __popc(x ^ y ^ z) + 2 * __popc((x & y) | (z & (x | y))) + __popc(signs.w ^ words.w);
}

__global__ void __launch_bounds__(shortlisting_threads, resident_blocks)
    pick_rows(const __grid_constant__ Shortlisting op) {
  auto& rounded = shared_memory<BitPlanes[Signs::most_width / ColumnBits::columns]>();
  await_turn();
  round_vector(op, rounded);
  const unsigned group = blockIdx.x * warps + warp_index();
  if (group >= op.signs.groups) return;

  unsigned distance = 0;
#pragma unroll 4
  for (unsigned chunk = 0; chunk < op.signs.chunks; ++chunk) {
    const uint4 signs = __ldcs(reinterpret_cast<const uint4*>(&op.signs.at(group, chunk, lane_index())));
#pragma unroll
    for (unsigned plane = 0; plane < BitPlanes::count; ++plane)
      distance += count_differences(signs, rounded[chunk].planes[plane]) << plane;
  }
  const bool competes = op.signs.row_of(group, lane_index()) < op.end;
  const unsigned least = ~max_over_lanes(competes ? ~(distance * warp_size + lane_index()) : 0);
  const unsigned row = op.signs.row_of(group, least % warp_size);
  if (lane_index() == 0) op.picks[group] = static_cast<Token>(row);

  const unsigned words = op.row_bytes / sizeof(unsigned);
  const auto* const from = reinterpret_cast<const unsigned*>(op.matrix) + std::size_t{row} * words;
  auto* const to = reinterpret_cast<unsigned*>(op.copies) + std::size_t{group} * words;
  constexpr unsigned in_flight = 8;
  for (unsigned first = lane_index(); first < words; first += in_flight * warp_size) {
    unsigned loaded[in_flight];
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) loaded[i] = __ldcs(from + min(first + i * warp_size, words - 1));
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      if (first + i * warp_size < words) to[first + i * warp_size] = loaded[i];
    }
  }
}

}  // namespace

void shortlist(const Shortlisting& op, const Stream& stream) {
  launch<pick_rows>(
      stream, {blocks_for(op.signs.groups, warps), shortlisting_threads, op.signs.chunks * sizeof(BitPlanes)}, op);
}

void load_shortlisting_kernels() { load_kernel<pick_rows>(); }

}  // namespace ntx::detail::cuda
