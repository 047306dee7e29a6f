// Operations on each row by itself.
#include <algorithm>
#include <cub/block/block_reduce.cuh>

#include "launchers.hpp"
#include "ntx/device/cuda/operand.cuh"

namespace ntx::detail::cuda {
namespace {

constexpr unsigned norm_threads = 512;
constexpr unsigned swiglu_threads = 128;

// Every block sums the whole row and stores a part of it: one row then spreads over several multiprocessors.
__global__ void __launch_bounds__(norm_threads) normalize_rows(const Normalization op, const Operand out) {
  const unsigned row = blockIdx.x;
  const float* in = op.in.data + std::size_t{op.source_rows != nullptr ? op.source_rows[row] : row} * op.in.stride;
  const unsigned column = (blockIdx.y * norm_threads + threadIdx.x) * 4;
  float values[4];
  for (unsigned i = 0; i < 4; ++i) values[i] = column + i < out.width ? in[column + i] * op.weight[column + i] : 0;

  float squares = 0;
#pragma unroll 8
  for (unsigned i = threadIdx.x; i < out.width; i += norm_threads) squares = fmaf(in[i], in[i], squares);
  using Reduce = cub::BlockReduce<float, norm_threads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ float scale;
  squares = Reduce{storage}.Sum(squares);
  if (threadIdx.x == 0) scale = 1 / sqrtf(squares / static_cast<float>(out.width) + op.epsilon);
  __syncthreads();

  for (unsigned i = 0; i < 4; ++i) values[i] = column + i < out.width ? values[i] * scale : 0;
  store_operand(out, row, column, values);
}

__global__ void __launch_bounds__(swiglu_threads)
    swiglu_rows(const Activations gate, const Activations up, const Operand out) {
  const std::size_t row = blockIdx.x;
  const unsigned column = (blockIdx.y * swiglu_threads + threadIdx.x) * 4;
  float values[4] = {};
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) {
    if (column + i >= out.width) continue;
    const float g = gate.data[row * gate.stride + column + i];
    values[i] = g / (1 + expf(-g)) * up.data[row * up.stride + column + i];
  }
  store_operand(out, blockIdx.x, column, values);
}

struct Handovers {
  static constexpr std::size_t capacity = 3;
  Handover each[capacity];
};

// A value for each thread: a read across the link takes microseconds, so all should be in flight at once.
__global__ void hand_over_values(const __grid_constant__ Handovers handovers) {
  const auto& [from, to, bias, store] = handovers.each[blockIdx.y];
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  const std::size_t row = index / to.width;
  const unsigned column = index % to.width;
  if (row >= to.rows) return;
  float value = from.data[row * from.stride + column];
  if (bias != nullptr) value += bias[column];
  float& out = to.data[row * to.stride + column];
  out = store == Store::add ? out + value : value;
}

__global__ void sweep_memory(uint4* memory, std::size_t count) {
  unsigned mixed = 0;
  const std::size_t stride = std::size_t{gridDim.x} * blockDim.x;
#pragma unroll 4
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    const uint4 value = memory[i];
    mixed += value.x ^ value.y ^ value.z ^ value.w;
  }
  if (mixed == 0x9e3779b9U) memory->x = mixed;  // Keeps the loads from being optimised away.
}

}  // namespace

void normalize(const Normalization& normalization, const Operand& out, cudaStream_t stream) {
  const dim3 blocks{out.rows, blocks_for(out.padded_width(), norm_threads * 4)};
  launch(normalize_rows, {blocks, norm_threads, stream}, normalization, out);
}

void swiglu(const Activations& gate, const Activations& up, const Operand& out, cudaStream_t stream) {
  const dim3 blocks{out.rows, blocks_for(out.padded_width(), swiglu_threads * 4)};
  launch(swiglu_rows, {blocks, swiglu_threads, stream}, gate, up, out);
}

void hand_over(std::span<const Handover> handovers, cudaStream_t stream) {
  constexpr unsigned threads = 256;
  while (!handovers.empty()) {
    const auto count = static_cast<unsigned>(std::min(handovers.size(), std::size_t{Handovers::capacity}));
    Handovers some{};
    std::uint64_t most_values = 0;
    for (unsigned i = 0; i < count; ++i) {
      some.each[i] = handovers[i];
      most_values = std::max(most_values, std::uint64_t{handovers[i].to.rows} * handovers[i].to.width);
    }
    if (most_values >> 32 != 0) throw DeviceError{"a batch this large cannot be shared with the CPU"};
    launch(hand_over_values, {{static_cast<unsigned>(ceil_div(most_values, threads)), count}, threads, stream}, some);
    handovers = handovers.subspan(count);
  }
}

void sweep(std::span<std::byte> memory, cudaStream_t stream) {
  launch(sweep_memory, {8192, 256, stream}, reinterpret_cast<uint4*>(memory.data()), memory.size() / sizeof(uint4));
}

void load_row_kernels() {
  load_kernel(normalize_rows);
  load_kernel(swiglu_rows);
  load_kernel(hand_over_values);
}

}  // namespace ntx::detail::cuda
