// Quantised weights times a row of activations or a few, at the speed of memory. Each multiprocessor has one block.
// While its rings first fill, it follows the operand's recipe and quantises the result.
#pragma once

#include <algorithm>
#include <functional>

#include "ntx/device/cuda/strip_ring.cuh"

namespace ntx::detail::cuda {

struct VectorWork {
  VectorInput input;
  const RowGroup* groups;  ///< Null, or one for each row of the grid.
  Rounds rounds;
  /// With 2, a tile has the same rows of the list's only product and of the one after it, and stores their GLU.
  unsigned matrices;
  ProductList list;
  Glu glu;
  const std::uint32_t* matrix_rows;  ///< As in a Grouping.
};

template <Unpacked F, unsigned Rows>
__device__ void multiply_tile(const VectorWork& work, unsigned tile) {
  auto& shared = VectorShared<F>::of_block();
  const Rounds& rounds = work.rounds;
  const ProductList& list = work.list;
  await_turn();
  // The activations' loads go first. Weights that are fetched sooner, even before this kernel's turn, only delay them.
  RowQuantizer<Rows> quantizer{work.input, blockIdx.y};
  const unsigned index = list.product_of(tile);
  const Product& product = list.products[index];
  const Product& up = list.products[1];
  RowGroup own{{product.weights, up.weights}};
  if (Rows == 1 && work.groups != nullptr) {
    const RowGroup& group = work.groups[blockIdx.y];
    own = {{group.weights[product.slice], group.weights[up.slice]}, 0, 0, group.expert};
    if (own.weights[0] == nullptr) return;
  }
  const unsigned first_row = (tile - list.first_tile[index]) * list.tile_rows;
  const unsigned rows = min(list.tile_rows, product.out.width - first_row);
  const std::size_t start = std::size_t{first_row} * rounds.row_bytes;
  const bool gates = work.matrices == 2;
  fetch_codebook<F, vector_threads>();
  StripRing<F> ring{shared, rounds, threadIdx.x, own.weights[0] + start, gates ? own.weights[1] + start : nullptr,
                    rows};

  std::byte* const quantized = shared.rings + rounds.quantized_at;
  const float squares = quantizer.finish({quantized, work.input.width, RowQuantizer<Rows>::own_row()});
  const bool divides = work.input.kind == Recipe::Kind::normalize;
  if (divides) {
    const float sum = sum_over_lanes(squares);
    if (lane_index() == 0) shared.squares[threadIdx.x / warp_size] = sum;
  }
  __syncthreads();
  const auto activations = ring.template take<Rows>(quantized, work.input.width, 0);
  if (rounds.free_slots < VectorShared<F>::depth) {
    __syncthreads();
    ring.fill_up();
  }

  Outlet outlets[2]{};
  float factor = 1;
  float biases[2] = {};
  unsigned stored_rows = rows;
  const auto load_biases = [&](unsigned row) {
    for (unsigned i = 0; i < 2; ++i) biases[i] = outlets[i].bias_of(row, row < rows);
  };
  const auto get_ready = [&] {
    if (warp_index() * warp_size >= rows * Rows) return;
    outlets[0] = {product, product.bias_of(own), first_row};
    if (gates) outlets[1] = {up, up.bias_of(own), first_row};
    load_biases(threadIdx.x / Rows);
    if (Rows == 1 && work.matrix_rows != nullptr)
      stored_rows = min(rows, max(work.matrix_rows[blockIdx.y], first_row) - first_row);
    if (!divides) return;
    float total = shared.squares[threadIdx.x % vector_warps];
#pragma unroll
    for (unsigned distance = Rows; distance < vector_warps; distance *= 2)
      total += __shfl_xor_sync(whole_warp, total, distance);
    factor = rsqrtf(__fdividef(total, static_cast<float>(work.input.width)) + work.input.epsilon);
  };
  // The warps that will store the results get ready while the weights arrive, if there are registers to spare.
  if constexpr (Rows == 1) get_ready();
  await_codebook<F, VectorShared<F>::depth>();
  ring.multiply(activations, work.matrices, shared.sums);
  if constexpr (Rows > 1) get_ready();
  __syncthreads();

  const unsigned batch_row = Rows == 1 ? blockIdx.y : threadIdx.x % Rows;
  if (Rows > 1 && batch_row >= work.input.rows) return;
#pragma unroll 1
  for (unsigned row = threadIdx.x / Rows; row < stored_rows; load_biases(row += vector_threads / Rows)) {
    const auto result = [&](unsigned matrix) {
      const float* const sums = shared.sums + (matrix * rows + row) * Rows + threadIdx.x % Rows;
      return outlets[matrix].finished(__fmul_rn(rounds.total(sums, work.matrices * rows * Rows), factor),
                                      biases[matrix]);
    };
    const float value = result(0);
    outlets[0].put(row, batch_row, gates ? gated(work.glu, value, result(1)) : value);
  }
}

template <Unpacked F, unsigned Rows>
__global__ void __launch_bounds__(vector_threads, 1) vector_product(const __grid_constant__ VectorWork work) {
  multiply_tile<F, Rows>(work, blockIdx.x);
}

/// The first blocks have the work in one format, and the rest that in another.
template <Unpacked F, Unpacked Other, unsigned Rows>
__global__ void __launch_bounds__(vector_threads, 1)
    vector_products(const __grid_constant__ VectorWork work, const __grid_constant__ VectorWork other) {
  if (blockIdx.x < work.list.tiles) return multiply_tile<F, Rows>(work, blockIdx.x);
  multiply_tile<Other, Rows>(other, blockIdx.x - work.list.tiles);
}

template <Unpacked F>
VectorWork share_out(const Operand& operand, std::span<const Product> products, const Product& up, const Glu& glu,
                     unsigned multiprocessors) {
  const unsigned vectors = operand.rows_a_matrix() == 1 ? 1 : few_vectors;
  const Rounds rounds = Rounds::of<F>(operand.width, vector_threads, operand.width, vectors);
  const unsigned matrices = up.out.width > 0 ? 2 : 1;
  const unsigned most_rows = VectorShared<F>::most_sums / rounds.teams / matrices / vectors;
  const unsigned rows = ProductList{products, 1}.tiles;
  const unsigned groups = count_groups(operand);
  unsigned waves = blocks_for(rows * groups, most_rows * multiprocessors);
  // Each group has the same number of blocks, so many groups can leave much of a wave empty.
  while (waves * multiprocessors % groups * 6 > waves * multiprocessors && waves < groups) ++waves;
  const unsigned blocks = std::max(waves * multiprocessors / groups, 1U);
  // Each product's last tile may be short, which must not cost another wave of blocks.
  ProductList list{products, std::min(blocks_for(rows, blocks), most_rows)};
  while (list.tiles > blocks && list.tile_rows < most_rows) list = {products, list.tile_rows + 1};
  if (matrices == 2) list.products[1] = up;
  return {VectorInput{operand}, operand.grouping.groups, rounds, matrices, list, glu, operand.grouping.matrix_rows};
}

/// From the first's weights to the end of the last's, which have format F. A model's lie in the order of their use.
template <Unpacked F>
std::span<const std::byte> span_of(const Operand& operand, const Product& first, const Product& last) {
  const std::byte* const end = last.weights + std::size_t{last.out.width} * bytes_of_row<F>(operand.width);
  return {first.weights, std::max(first.weights, end, std::less{})};
}

template <Unpacked F>
void multiply_vector(const Operand& operand, std::span<const Product> products, const Product& up, const Glu& glu,
                     const Stream& stream) {
  const VectorWork work = share_out<F>(operand, products, up, glu, stream.multiprocessors);
  Grid grid = vector_grid<F>({work.list.tiles, count_groups(operand)}, stream);
  if (!operand.grouped())
    grid.read_once = span_of<F>(operand, products.front(), up.out.width > 0 ? up : products.back());
  if (operand.rows_a_matrix() == 1) return launch<vector_product<F, 1>>(stream, grid, work);
  launch<vector_product<F, few_vectors>>(stream, grid, work);
}

/// A small matrix takes nearly as long by itself as beside the others.
template <Unpacked F, Unpacked Other>
void multiply_vectors(const Operand& operand, std::span<const Product> products, const Product& other,
                      const Stream& stream) {
  static_assert(codebook_bytes<F> == 0 && codebook_bytes<Other> == 0);
  constexpr unsigned cost = 2;  // Of the other's rows, which are longer and slower to unpack.
  const unsigned own_rows = ProductList{products, 1}.tiles;
  const unsigned others =
      blocks_for(stream.multiprocessors * cost * other.out.width, own_rows + cost * other.out.width);
  const VectorWork first =
      share_out<F>(operand, products, {}, {}, std::max(stream.multiprocessors - others, unsigned(products.size())));
  const VectorWork second = share_out<Other>(operand, {&other, 1}, {}, {}, others);
  Grid grid = vector_grid<F>(first.list.tiles + second.list.tiles, stream);
  grid.read_once = span_of<Other>(operand, products.front(), other);
  if (operand.rows == 1) return launch<vector_products<F, Other, 1>>(stream, grid, first, second);
  launch<vector_products<F, Other, few_vectors>>(stream, grid, first, second);
}

}  // namespace ntx::detail::cuda
