// Several products in one launch, each covered by tiles of rows.
#pragma once

#include <span>

#include "ntx/device/cuda/launch.cuh"
#include "ntx/device/operations.hpp"
#include "ntx/quant/format.hpp"

namespace ntx::detail::cuda {

struct ProductList {
  static constexpr unsigned capacity = 3;

  Product products[capacity];
  unsigned first_tile[capacity];
  unsigned tiles;
};

inline ProductList list_products(std::span<const Product> products, unsigned tile_rows) {
  ProductList list{};
  for (unsigned i = 0; i < ProductList::capacity; ++i) {
    list.first_tile[i] = list.tiles;
    if (i >= products.size()) continue;
    list.products[i] = products[i];
    list.tiles += blocks_for(products[i].out.width, tile_rows);
  }
  return list;
}

/// Consecutive rows of one product's weights.
template <quant::Format F>
struct Tile {
  const Product& product;
  unsigned first_row;
  unsigned row_blocks;

  /// Rows past the end repeat the last one, so that loads need no branch; store() drops them.
  __device__ const typename F::Block* row(unsigned index) const {
    const std::size_t clamped = min(first_row + index, product.out.width - 1);
    return reinterpret_cast<const typename F::Block*>(product.weights) + clamped * row_blocks;
  }

  __device__ void store(unsigned index, unsigned batch_row, float value) const {
    const unsigned column = first_row + index;
    if (column >= product.out.width) return;
    if (product.bias != nullptr) value = __fadd_rn(value, product.bias[column]);
    float& out = product.out.data[std::size_t{batch_row} * product.out.stride + column];
    out = product.store == Store::add ? __fadd_rn(out, value) : value;
  }
};

template <quant::Format F>
__device__ Tile<F> find_tile(const ProductList& list, unsigned tile, unsigned tile_rows, unsigned width) {
  const unsigned index = (tile >= list.first_tile[1] ? 1 : 0) + (tile >= list.first_tile[2] ? 1 : 0);
  return {list.products[index], (tile - list.first_tile[index]) * tile_rows, width / F::block_values};
}

}  // namespace ntx::detail::cuda
