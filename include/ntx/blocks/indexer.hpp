// The part of sparse attention that chooses what each row attends to.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "ntx/blocks/block.hpp"
#include "ntx/device/row_operation.hpp"

namespace ntx::detail {

struct IndexerSpec {
  std::uint32_t heads = 0;
  std::uint32_t size = 0;
  std::uint32_t block = 0;       ///< Tokens in a block.
  std::uint32_t chosen = 0;      ///< Blocks that a row attends to.
  std::uint32_t block_rope = 0;  ///< A table like attention's, which lags by all but one token of a block.
};

class Indexer {
 public:
  Indexer(Tensors& tensors, const IndexerSpec& spec, float epsilon)
      : index_{.heads = spec.heads,
               .size = spec.size,
               .block = spec.block,
               .chosen = spec.chosen,
               .norms = {.epsilon = epsilon}},
        block_rope_{tensors.rope(spec.block_rope)},
        query_{tensors.linear({"indexer.q_proj", tensors.width(), spec.heads * spec.size})},
        key_{tensors.linear({"indexer.k_proj", tensors.width(), spec.size})},
        query_norm_{tensors.norm("indexer.q_norm", spec.size)},
        key_norm_{tensors.norm("indexer.k_norm", spec.size)} {}

  std::uint32_t projected_width() const { return (index_.heads + 1) * index_.size; }
  std::uint64_t held_floats(const Capacity& capacity, std::uint32_t rows) const {
    return Room{*this, capacity, rows}.end;
  }
  /// Its state has one for each cell.
  std::uint64_t key_bytes() const { return index_.size * sizeof(Half); }

  /// Adds the rows to the index, and narrows what `attention` sees.
  void run(const Pass& pass, const Operand& input, const Activations& projected, std::byte* state,
           Attention& attention) const {
    const std::uint32_t queries = index_.heads * index_.size;
    pass.weights.matrices().multiply(input, std::array{pass.into(projected.columns(0, queries), query_),
                                                       pass.into(projected.columns(queries, index_.size), key_)});
    BlockIndex index = index_;
    index.rotated_pairs = block_rope_.spec.pairs;
    index.projected = projected;
    index.norms = {pass.vector(query_norm_), pass.vector(key_norm_), index_.norms.epsilon};
    index.rotations = attention.rotations;
    index.block_rotations = pass.rotations(block_rope_);
    index.views = attention.views;
    index.cell_list = attention.cell_list;
    index.keys = reinterpret_cast<Half*>(state);
    pass.device.apply({IndexTokens{index}});
    pass.device.apply({IndexBlocks{index}});
    const std::uint32_t visible = std::min(attention.most_visible, pass.capacity.context);
    if (attention.only_stores || visible <= index.most_attended()) return;

    const Room room{*this, pass.capacity, pass.rows()};
    auto* const views = reinterpret_cast<RowView*>(pass.held + room.views);
    auto* const list = reinterpret_cast<std::uint32_t*>(pass.held + room.list);
    const std::uint32_t blocks = visible / index.block;
    const auto together = static_cast<std::uint32_t>(room.views / blocks);
    for (std::uint32_t first = 0; first < pass.rows(); first += together) {
      const ScoreBlocks scored{index, first, {pass.held, std::min(together, pass.rows() - first), blocks, blocks}};
      pass.device.apply({scored});
      pass.device.apply({ChooseBlocks{scored, views, list}});
    }
    attention.views = views;
    attention.cell_list = list;
    attention.most_visible = index.most_attended();
    attention.separate_lists = true;
  }

 private:
  /// In floats. The scores come first. A long context has room for those of only some rows at a time.
  struct Room {
    Room(const Indexer& indexer, const Capacity& capacity, std::uint64_t rows) {
      constexpr std::uint64_t most_scores = 1 << 23;
      const BlockIndex& index = indexer.index_;
      if (capacity.context <= index.most_attended()) return;
      views = std::min(rows * (capacity.context / index.block), most_scores);
      list = views + rows * (sizeof(RowView) / sizeof(float));
      end = list + rows * index.most_attended();
    }

    std::uint64_t views = 0, list = 0, end = 0;
  };

  BlockIndex index_;  // Only its sizes.
  RopeTable block_rope_;
  Linear query_, key_;
  VectorId query_norm_, key_norm_;
};

}  // namespace ntx::detail
