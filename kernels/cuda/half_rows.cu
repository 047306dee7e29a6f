// Fills an operand's half panels. A row's halves share one scale, so a block has a whole row and goes over it
// twice.
#include <cub/block/block_reduce.cuh>

#include "launchers.hpp"
#include "ntx/device/cuda/operand.cuh"

namespace ntx::detail::cuda {
namespace {

constexpr unsigned row_threads = 512;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__device__ bool built_for_hopper = true;
#else
__device__ bool built_for_hopper = false;
#endif

struct RowTotals {
  float squares = 0;
  int largest = 0;  // The bits of the largest magnitude.
};

struct AddTotals {
  __device__ RowTotals operator()(const RowTotals& a, const RowTotals& b) const {
    return {a.squares + b.squares, max(a.largest, b.largest)};
  }
};

/// Leaves out a norm's division by the root mean square.
__device__ float4 unscaled_four(const Operand& operand, std::size_t row, unsigned column, float& squares) {
  const auto& [kind, norm, gating] = operand.recipe;
  if (kind == Recipe::Kind::none) return load_four(operand.values(row), column, operand.width);
  if (kind == Recipe::Kind::gate) return gated_four(gating, row, column, operand.width);
  const float4 in = load_four(norm.source(row), column, operand.width);
  if (norm.weight == nullptr) return in;
  const float4 weight = load_four(norm.weight, column, operand.width);
  squares += in.x * in.x + in.y * in.y + in.z * in.z + in.w * in.w;
  return {in.x * weight.x, in.y * weight.y, in.z * weight.z, in.w * weight.w};
}

__global__ void __launch_bounds__(row_threads) fill_half_rows(const __grid_constant__ Operand operand) {
  await_turn();
  const unsigned row = blockIdx.x;
  auto* const floats = reinterpret_cast<float4*>(operand.values(row));
  RowTotals totals;
#pragma unroll 2
  for (unsigned column = 4 * threadIdx.x; column < operand.padded_width(); column += 4 * row_threads) {
    const float4 values = floats[column / 4] = unscaled_four(operand, row, column, totals.squares);
    totals.largest = max(totals.largest, largest_bits(values));
  }
  using Reduce = cub::BlockReduce<RowTotals, row_threads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ float factors[2];
  const HalfPanels all{operand};
  const bool normalizes = operand.recipe.divides();
  totals = Reduce{storage}.Reduce(totals, AddTotals{});
  if (threadIdx.x == 0) {
    // A power of two that brings the largest value to between 2^14 and 2^15.
    const float scale = __int_as_float((min(max(totals.largest >> 23, 15), 254) - 14) << 23);
    const float mean_square = totals.squares / static_cast<float>(operand.width);
    factors[0] = normalizes ? 1 / sqrtf(mean_square + operand.recipe.normalization.epsilon) : 1;
    factors[1] = 1 / scale;
    all.scales[row] = scale * factors[0];
  }
  __syncthreads();

  const auto [norm, shrink] = factors;
#pragma unroll 4
  for (unsigned column = 4 * threadIdx.x; column < all.steps * Panel::columns; column += 4 * row_threads) {
    const auto [x, y, z, w] = column < operand.padded_width() ? floats[column / 4] : float4{};
    if (normalizes && column < operand.width) floats[column / 4] = {x * norm, y * norm, z * norm, w * norm};
    auto* const matrices =
        all.panels[all.index(column / Panel::columns, row)].numbers + column % Panel::columns / 16 * 2;
    matrices[0][row % 8][column / 4 % 4] = pack_halves(x * shrink, y * shrink);
    matrices[1][row % 8][column / 4 % 4] = pack_halves(z * shrink, w * shrink);
  }
}

}  // namespace

void fill_halves(const Operand& operand, const Stream& stream) {
  launch<fill_half_rows>(stream, {operand.rows, row_threads}, operand);
}

void load_half_row_kernels() { load_kernel<fill_half_rows>(); }

bool is_built_for_hopper() {
  bool built = false;
  check(cudaMemcpyFromSymbol(&built, built_for_hopper, sizeof built), "load its kernels");
  return built;
}

}  // namespace ntx::detail::cuda
