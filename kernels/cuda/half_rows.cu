// Fills an operand's half panels. A row's halves share one scale, so a block has a whole row. What its
// registers cannot hold waits in the operand's floats.
#include <cub/block/block_reduce.cuh>

#include "launchers.hpp"
#include "ntx/device/cuda/operand.cuh"

namespace ntx::detail::cuda {
namespace {

constexpr unsigned row_threads = 512;
constexpr unsigned turn_columns = 4 * row_threads;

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

/// What a recipe makes a row from: values and any weights of a norm, or gate and up.
struct RowSources {
  __device__ RowSources(const Operand& operand, std::size_t row) : first{operand.values(row)} {
    const auto& [kind, norm, gating] = operand.recipe;
    if (kind == Recipe::Kind::none) return;
    first = kind == Recipe::Kind::gate ? gating.gate.row(row) : norm.source(row);
    second = kind == Recipe::Kind::gate ? gating.up.row(row) : norm.weight;
  }

  __device__ bool are_aligned() const {
    return (reinterpret_cast<std::uintptr_t>(first) | reinterpret_cast<std::uintptr_t>(second)) % sizeof(float4) == 0;
  }

  const float* first;
  const float* second = nullptr;
};

/// Leaves out a norm's division by the root mean square.
__device__ float4 combine(const Recipe& recipe, const float4& a, const float4& b, RowTotals& totals) {
  float4 values = a;
  if (recipe.kind == Recipe::Kind::gate) {
    const Glu& glu = recipe.gating.glu;
    values = {gated(glu, a.x, b.x), gated(glu, a.y, b.y), gated(glu, a.z, b.z), gated(glu, a.w, b.w)};
  } else if (recipe.divides()) {
    totals.squares += a.x * a.x + a.y * a.y + a.z * a.z + a.w * a.w;
    values = {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
  }
  totals.largest = max(totals.largest, largest_bits(values));
  return values;
}

/// A thread keeps its columns of the first `Kept` turns in registers, if whole loads can fetch them all at once.
template <unsigned Kept>
__global__ void __launch_bounds__(row_threads) fill_half_rows(const __grid_constant__ Operand operand) {
  await_turn();
  const unsigned row = blockIdx.x;
  auto* const floats = reinterpret_cast<float4*>(operand.values(row));
  RowTotals totals;
  const RowSources from{operand, row};
  const bool keeps = operand.width % 4 == 0 && from.are_aligned();
  const auto whole_four = [&](const float* source, unsigned turn) {
    const unsigned column = 4 * threadIdx.x + turn * turn_columns;
    const bool exists = keeps && source != nullptr && column < operand.width;
    return exists ? *reinterpret_cast<const float4*>(source + column) : float4{};
  };
  float4 kept[Kept], seconds[Kept];
#pragma unroll
  for (unsigned turn = 0; turn < Kept; ++turn) {
    kept[turn] = whole_four(from.first, turn);
    seconds[turn] = whole_four(from.second, turn);
  }
#pragma unroll
  for (unsigned turn = 0; turn < Kept; ++turn) kept[turn] = combine(operand.recipe, kept[turn], seconds[turn], totals);
  const unsigned rest = 4 * threadIdx.x + (keeps ? Kept * turn_columns : 0);
#pragma unroll 2
  for (unsigned column = rest; column < operand.padded_width(); column += turn_columns) {
    const float4 second = from.second != nullptr ? load_four(from.second, column, operand.width) : float4{};
    floats[column / 4] = combine(operand.recipe, load_four(from.first, column, operand.width), second, totals);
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

  const float norm = factors[0];
  const float shrink = factors[1];
  const bool needs_floats = operand.only_form != OperandForm::halves || !suits_halves(operand);
  const auto store = [&](unsigned column, const float4& values) {
    const auto [x, y, z, w] = values;
    if (needs_floats && column < operand.padded_width()) floats[column / 4] = {x * norm, y * norm, z * norm, w * norm};
    if (column >= all.steps * Panel::columns) return;
    auto* const matrices =
        all.panels[all.index(column / Panel::columns, row)].numbers + column % Panel::columns / 16 * 2;
    matrices[0][row % 8][column / 4 % 4] = pack_halves(x * shrink, y * shrink);
    matrices[1][row % 8][column / 4 % 4] = pack_halves(z * shrink, w * shrink);
  };
#pragma unroll
  for (unsigned turn = 0; turn < Kept && keeps; ++turn) store(4 * threadIdx.x + turn * turn_columns, kept[turn]);
#pragma unroll 4
  for (unsigned column = rest; column < all.steps * Panel::columns; column += turn_columns)
    store(column, column < operand.padded_width() ? floats[column / 4] : float4{});
}

}  // namespace

void fill_halves(const Operand& operand, const Stream& stream) {
  const Grid grid{operand.rows, row_threads};
  if (operand.width <= 2 * turn_columns) return launch<fill_half_rows<2>>(stream, grid, operand);
  launch<fill_half_rows<8>>(stream, grid, operand);
}

void load_half_row_kernels() {
  load_kernel<fill_half_rows<2>>();
  load_kernel<fill_half_rows<8>>();
}

bool is_built_for_hopper() {
  bool built = false;
  check(cudaMemcpyFromSymbol(&built, built_for_hopper, sizeof built), "load its kernels");
  return built;
}

}  // namespace ntx::detail::cuda
