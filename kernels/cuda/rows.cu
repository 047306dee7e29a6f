// Operations on each row by itself.
#include <algorithm>
#include <cub/block/block_reduce.cuh>

#include "launchers.hpp"
#include "ntx/device/cuda/operand.cuh"

namespace ntx::detail::cuda {
namespace {

constexpr unsigned norm_threads = 512;
constexpr unsigned elementwise_threads = 256;

/// The first of this thread's four columns. The grid is (rows, stretches of a row).
__device__ unsigned own_column() { return (blockIdx.y * blockDim.x + threadIdx.x) * 4; }

Grid grid_over(const Operand& out, unsigned threads) {
  return {{out.rows, blocks_for(out.width, 4 * threads)}, threads};
}

Operand with_recipe(Operand operand, const Recipe& recipe) {
  operand.recipe = recipe;
  return operand;
}

// Every block sums the whole row and stores a part of it: one row then spreads over several multiprocessors. In a long
// batch, a block has all the parts.
__global__ void __launch_bounds__(norm_threads)
    normalize_rows(const __grid_constant__ Normalization op, const __grid_constant__ Operand out) {
  await_turn();
  const float* in = op.source(blockIdx.x);
  float4 values = load_four(in, own_column(), out.width);
  if (op.weight == nullptr) return store_operand(out, blockIdx.x, own_column(), values);
  float4 weights = load_four(op.weight, own_column(), out.width);

  float squares = 0;
#pragma unroll 2
  for (unsigned column = 4 * threadIdx.x; column < out.width; column += 4 * norm_threads) {
    const auto [x, y, z, w] = load_four(in, column, out.width);
    squares += x * x + y * y + z * z + w * w;
  }
  using Reduce = cub::BlockReduce<float, norm_threads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ float scale;
  squares = Reduce{storage}.Sum(squares);
  if (threadIdx.x == 0) scale = 1 / sqrtf(squares / static_cast<float>(out.width) + op.epsilon);
  __syncthreads();

  for (unsigned column = own_column();;) {
    const auto scaled = [&](float value, float weight, unsigned i) {
      return column + i < out.width ? value * weight * scale : 0;
    };
    store_operand(out, blockIdx.x, column,
                  {scaled(values.x, weights.x, 0), scaled(values.y, weights.y, 1), scaled(values.z, weights.z, 2),
                   scaled(values.w, weights.w, 3)});
    column += 4 * norm_threads * gridDim.y;
    if (column - 4 * lane_index() >= out.width) return;
    values = load_four(in, column, out.width);
    weights = load_four(op.weight, column, out.width);
  }
}

__global__ void __launch_bounds__(elementwise_threads)
    gate_rows(const __grid_constant__ Gating op, const __grid_constant__ Operand out) {
  await_turn();
  store_operand(out, blockIdx.x, own_column(), gated_four(op, blockIdx.x, own_column(), out.width));
}

__global__ void __launch_bounds__(elementwise_threads) complete_rows(const __grid_constant__ Operand operand) {
  await_turn();
  store_operand(operand, blockIdx.x, own_column(), load_four(operand.values(blockIdx.x), own_column(), operand.width));
}

struct Handovers {
  static constexpr std::size_t capacity = 3;
  Handover each[capacity];
};

// A value for each thread: a read across the link takes microseconds, so all should be in flight at once.
__global__ void hand_over_values(const __grid_constant__ Handovers handovers) {
  await_turn();
  const auto& [from, to, bias, store, scale] = handovers.each[blockIdx.y];
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  const std::size_t row = index / to.width;
  const unsigned column = index % to.width;
  if (row >= to.rows) return;
  float value = from.data[row * from.stride + column];
  if (bias != nullptr) value += bias[column];
  if (scale != 1) value = __fmul_rn(value, scale);
  float& out = to.data[row * to.stride + column];
  out = store == Store::add ? out + value : value;
}

__global__ void sweep_memory(uint4* memory, std::size_t count) {
  await_turn();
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

void normalize(const Normalization& normalization, const Operand& out, const Stream& stream) {
  if (has_halves(out, stream)) return fill_halves(with_recipe(out, Recipe::of(normalization)), stream);
  Grid grid = grid_over(out, norm_threads);
  if (normalization.weight != nullptr && out.rows >= 2 * stream.multiprocessors) grid.blocks.y = 1;
  launch<normalize_rows>(stream, grid, normalization, out);
}

void apply_glu(const Gating& gating, const Operand& out, const Stream& stream) {
  if (has_halves(out, stream)) return fill_halves(with_recipe(out, Recipe::of(gating)), stream);
  launch<gate_rows>(stream, grid_over(out, elementwise_threads), gating, out);
}

void complete(const Operand& operand, const Stream& stream) {
  if (has_halves(operand, stream)) return fill_halves(operand, stream);
  launch<complete_rows>(stream, grid_over(operand, elementwise_threads), operand);
}

void hand_over(std::span<const Handover> handovers, const Stream& stream) {
  constexpr unsigned threads = 256;
  while (!handovers.empty()) {
    const auto count = static_cast<unsigned>(std::min(handovers.size(), std::size_t{Handovers::capacity}));
    Handovers some{};
    std::uint64_t most_values = 0;
    for (unsigned i = 0; i < count; ++i) {
      some.each[i] = handovers[i];
      most_values = std::max(most_values, std::uint64_t{handovers[i].to.rows} * handovers[i].to.width);
    }
    if (most_values >> 32 != 0) throw DeviceError{"a batch this large cannot be handed between the CPU and the GPU"};
    launch<hand_over_values>(stream, {{static_cast<unsigned>(ceil_div(most_values, threads)), count}, threads}, some);
    handovers = handovers.subspan(count);
  }
}

void sweep(std::span<std::byte> memory, const Stream& stream) {
  launch<sweep_memory>(stream, {8192, 256}, reinterpret_cast<uint4*>(memory.data()), memory.size() / sizeof(uint4));
}

void load_row_kernels() {
  load_kernel<normalize_rows>();
  load_kernel<gate_rows>();
  load_kernel<complete_rows>();
  load_kernel<hand_over_values>();
}

}  // namespace ntx::detail::cuda
