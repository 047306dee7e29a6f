// Several products in one launch, each covered by tiles of rows.
#pragma once

#include <span>

#include "ntx/device/cuda/instructions.cuh"
#include "ntx/device/cuda/launch.cuh"
#include "ntx/device/operations.hpp"
#include "ntx/quant/format.hpp"

namespace ntx::detail::cuda {

struct ProductList {
  static constexpr unsigned capacity = 4;

  ProductList(std::span<const Product> some, unsigned rows_a_tile) : tile_rows{rows_a_tile} {
    for (unsigned i = 0; i < capacity; ++i) {
      first_tile[i] = tiles;
      if (i >= some.size()) continue;
      products[i] = some[i];
      tiles += blocks_for(some[i].out.width, tile_rows);
    }
  }

  __device__ unsigned product_of(unsigned tile) const {
    unsigned index = 0;
#pragma unroll
    for (unsigned later = 1; later < capacity; ++later) index += tile >= first_tile[later] ? 1 : 0;
    return index;
  }

  unsigned first_tile[capacity]{};
  unsigned tile_rows;
  unsigned tiles = 0;
  Product products[capacity];
};

inline __host__ __device__ unsigned count_groups(const Operand& operand) {
  return operand.grouped() ? operand.grouping.count : 1;
}

template <class Tiling>
unsigned count_blocks(const Operand& operand, std::span<const Product> products) {
  return ProductList{products, Tiling::rows}.tiles * blocks_for(operand.rows_a_matrix(), Tiling::batch_rows) *
         count_groups(operand);
}

/// Where a product's sums go, from some row of its weights on. It holds values rather than the Product: through a
/// reference, each store would load them all again.
struct Outlet {
  Outlet() = default;
  __device__ Outlet(const Product& product, const float* own_bias, unsigned first_row)
      : out{product.out.data + first_row},
        bias{own_bias != nullptr ? own_bias + first_row : nullptr},
        stride{product.out.stride},
        scale{product.scale},
        adds{product.store == Store::add} {}

  __device__ void skip(unsigned rows) {
    out += rows;
    if (bias != nullptr) bias += rows;
  }

  // These have no branches, since a lane has up to 64 results.
  __device__ float bias_of(unsigned row, bool exists) const {
    return load_if(exists && bias != nullptr, bias + row, -0.0F);
  }
  __device__ float finished(float sum, float own_bias) const { return __fmul_rn(__fadd_rn(sum, own_bias), scale); }
  __device__ void put(unsigned row, unsigned batch_row, float value, bool exists = true) const {
    // No other thread adds here; an atomic addition only spares waiting for the old value.
    store_or_add(exists && !adds, exists && adds, out + std::size_t{batch_row} * stride + row, value);
  }

  float* out;
  const float* bias;
  unsigned stride;
  float scale;
  bool adds;
};

/// Consecutive rows of one product's weights, and the rows of the operand that they are for.
template <quant::Format F>
struct Tile {
  Outlet outlet;
  unsigned first_row;
  unsigned rows;
  unsigned row_bytes;
  const std::byte* weights;
  unsigned first_batch_row;
  unsigned batch_rows;

  __device__ const std::byte* bytes(unsigned row) const { return weights + std::size_t{first_row + row} * row_bytes; }

  /// Rows past the end repeat the last one, so that loads need no branch; store() drops them.
  __device__ const typename F::Block* blocks(unsigned row) const {
    return reinterpret_cast<const typename F::Block*>(bytes(min(row, rows - 1)));
  }

  /// All but its first `skip` rows, which may leave none.
  __device__ Tile part(unsigned skip) const {
    Tile rest = *this;
    rest.outlet.skip(skip);
    rest.first_row += skip;
    rest.rows -= min(skip, rows);
    return rest;
  }

  __device__ void store(unsigned row, unsigned batch_row, float sum) const {
    outlet.put(row, batch_row, outlet.finished(sum, outlet.bias_of(row, row < rows)),
               row < rows && batch_row - first_batch_row < batch_rows);
  }
};

template <quant::Format F>
__host__ __device__ unsigned bytes_of_row(unsigned width) {
  return width / F::block_values * unsigned{sizeof(typename F::Block)};
}

template <quant::Format F>
__device__ Tile<F> find_tile(const ProductList& list, unsigned tile, const Operand& operand, unsigned group) {
  const unsigned index = list.product_of(tile);
  const Product& product = list.products[index];
  const unsigned first_row = (tile - list.first_tile[index]) * list.tile_rows;
  const unsigned rows = min(list.tile_rows, product.out.width - first_row);
  const unsigned row_bytes = bytes_of_row<F>(operand.width);
  RowGroup own{{product.weights}};
  unsigned batch_rows = product.out.rows;
  if (operand.grouped()) {
    await_turn();  // The last kernel may have written the groups.
    const RowGroup& listed = operand.grouping.groups[group];
    own = {{listed.weights[product.slice]}, listed.first_row, 0, listed.expert};
    batch_rows = listed.rows;
  }
  return {{product, product.bias_of(own), first_row},
          first_row,
          rows,
          row_bytes,
          own.weights[0],
          own.first_row,
          batch_rows};
}

template <quant::Format F>
struct BlockPlace {
  Tile<F> tile;
  unsigned first_input;

  /// A short group leaves some of its blocks nothing to do, and one without weights all.
  __device__ bool idle() const {
    return tile.weights == nullptr || first_input >= tile.first_batch_row + tile.batch_rows;
  }
};

/// In a grid of count_blocks(). Blocks that share weights are neighbours, so that all but the first find them in L2.
template <quant::Format F, class Tiling>
__device__ BlockPlace<F> place_block(const ProductList& list, const Operand& operand) {
  const unsigned batch_tiles = blocks_for(operand.rows_a_matrix(), Tiling::batch_rows);
  const unsigned groups = count_groups(operand);
  const unsigned index = blockIdx.x / batch_tiles;
  const Tile<F> tile = find_tile<F>(list, index / groups, operand, index % groups);
  const unsigned start = tile.first_batch_row / RowGroup::tile_alignment * RowGroup::tile_alignment;
  return {tile, start + blockIdx.x % batch_tiles * Tiling::batch_rows};
}

}  // namespace ntx::detail::cuda
