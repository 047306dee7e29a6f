// A tile of one KV head's queries attends to one split of the list of cells.
//
// A query is a row of the batch and a head of the group, so a group reads its keys and values once. The tile walks
// those stretches of the list that any of its rows sees, and each row masks the rest: prompts, trees and several
// sequences are all the same case.
#pragma once

#include "softmax.cuh"

namespace ntx::detail::cuda {

inline constexpr unsigned attention_warps = 4;
inline constexpr unsigned attention_threads = attention_warps * warp_size;

/// The warps share out the queries, 16 each; the columns of a large head's values; and, if any are left, the cells.
template <CacheType Type, unsigned Size, unsigned QueryWarps, unsigned ColumnWarps>
struct AttentionTiling {
  static constexpr CacheType cache_type = Type;
  static constexpr unsigned size = Size;
  static constexpr unsigned queries = 16 * QueryWarps;
  static constexpr unsigned column_warps = ColumnWarps;
  static constexpr unsigned cell_warps = attention_warps / QueryWarps / ColumnWarps;
  static constexpr unsigned cells = Size <= 128 ? 64 : 16 * cell_warps;
  /// The queries pass through the chunks' memory and the results leave in two rounds, so that two blocks fit an RTX
  /// card's multiprocessor. Heads of 128 would need half the cells for that, and measure faster with one block.
  static constexpr bool compact = Size == 256 && QueryWarps == attention_warps;
  static constexpr unsigned leaving = compact ? queries / 2 : queries;
  using Chunk = CellChunk<Size, cells>;

  union Shared {
    Chunk chunks[2];
    struct {
      std::byte before[compact ? 16 : 2 * sizeof(Chunk)];
      Half queries[AttentionTiling::queries][Chunk::stride];
      float factors[AttentionTiling::queries];
    } in;
    float partials[cell_warps][leaving][Size + 4];
  };
};

/// A block's queries. Those past the batch's end repeat the last one.
class QueryTile {
 public:
  // A prompt's last rows see the most, so they start first.
  __device__ QueryTile(const Attention& op, unsigned most)
      : group_{op.shape.heads / op.shape.kv_heads},
        kv_head_{blockIdx.x % op.shape.kv_heads},
        inverse_{blocks_for(1U << 31, group_)},
        first_{(gridDim.x - 1 - blockIdx.x) / op.shape.kv_heads * most},
        count_{min(most, op.qkv.rows * group_ - first_)} {}

  __device__ unsigned kv_head() const { return kv_head_; }
  __device__ unsigned count() const { return count_; }
  __device__ unsigned row(unsigned query) const {
    // Spares a division. The estimate is at most one too high.
    const auto estimate = static_cast<unsigned>(std::uint64_t{index(query)} * inverse_ >> 31);
    return estimate - (estimate * group_ > index(query) ? 1 : 0);
  }
  __device__ unsigned head(unsigned query) const { return (kv_head_ - row(query)) * group_ + index(query); }

 private:
  __device__ unsigned index(unsigned query) const { return first_ + min(query, count_ - 1); }

  unsigned group_;
  unsigned kv_head_;
  unsigned inverse_;
  unsigned first_;
  unsigned count_;
};

/// The entries of the list that this block visits. Every warp has the views of all its rows, two in each lane.
class ListWalk {
 public:
  __device__ ListWalk(const Attention& op, const QueryTile& tile)
      : views_{op.views[tile.row(lane_index())], op.views[tile.row(lane_index() + warp_size)]} {
    unsigned last = 0;
    for (const RowView& view : views_) {
      if (view.trunk_count > 0) last = max(last, view.trunk_first + view.trunk_count);
      if (view.branch_count > 0) last = max(last, view.branch_first + view.branch_count);
    }
    end_ = __reduce_max_sync(whole_warp, last);
    const unsigned first = next(0);
    const unsigned share = blocks_for(end_ - first, 16 * gridDim.y) * 16;
    start_ = first + blockIdx.y * share;
    end_ = min(end_, start_ + share);
  }

  __device__ unsigned start() const { return start_; }
  __device__ unsigned end() const { return end_; }

  /// The first entry from `entry` on that any row sees, or else end().
  __device__ unsigned next(unsigned entry) const {
    unsigned found = end_;
    for (const RowView& view : views_) {
      const unsigned trunk = max(entry, view.trunk_first);
      const unsigned branch = max(entry, view.branch_first);
      if (trunk < view.trunk_first + view.trunk_count) found = min(found, trunk);
      if (branch < view.branch_first + view.branch_count) found = min(found, branch);
    }
    return __reduce_min_sync(whole_warp, found);
  }

 private:
  RowView views_[2];
  unsigned start_;
  unsigned end_;
};

/// Norms and rotates the queries. Each is divided by its largest number, so that F16 holds it.
template <class Tiling>
__device__ void stage_queries(const Attention& op, const QueryTile& tile, typename Tiling::Shared& shared) {
  constexpr unsigned parts = blocks_for(Tiling::size, 4 * warp_size);
  constexpr unsigned in_flight = Tiling::queries > 16 ? 8 / parts : 2;
  const float scale = log2_e * op.scale;
#pragma unroll 1
  for (unsigned first = warp_index(); first < Tiling::queries; first += in_flight * attention_warps) {
    float4 numbers[in_flight][parts] = {};
#pragma unroll
    for (unsigned part = 0; part < parts && first < tile.count(); ++part) {
      const RotatedColumns columns{op.shape, 4 * (part * warp_size + lane_index()), op.norms.query};
#pragma unroll
      for (unsigned i = 0, query = first; i < in_flight; ++i, query += attention_warps)
        numbers[i][part] = columns.load(op, tile.row(query), op.query(tile.row(query), tile.head(query)));
    }
    float scales[in_flight];
#pragma unroll
    for (float& each : scales) each = scale;
    if (op.norms.query != nullptr && first < tile.count()) {
#pragma unroll
      for (unsigned i = 0, query = first; i < in_flight; ++i, query += attention_warps)
        scales[i] *= norm_factor<Tiling::size>(op, op.query(tile.row(query), tile.head(query)));
    }
#pragma unroll
    for (unsigned i = 0, query = first; i < in_flight; ++i, query += attention_warps) {
      int bits = __float_as_int(1e-30F);
      for (const float4& four : numbers[i]) bits = max(bits, largest_bits(four));
      const float largest = __int_as_float(__reduce_max_sync(whole_warp, bits));
      const float inverse = __fdividef(1, largest);
#pragma unroll
      for (unsigned part = 0; part < parts; ++part) {
        const auto [x, y, z, w] = numbers[i][part];
        if (const unsigned column = 4 * (part * warp_size + lane_index()); column < Tiling::size) {
          *reinterpret_cast<uint2*>(&shared.in.queries[query][column]) = {pack_halves(x * inverse, y * inverse),
                                                                          pack_halves(z * inverse, w * inverse)};
        }
      }
      if (lane_index() == 0) shared.in.factors[query] = largest * scales[i];
    }
  }
}

inline __device__ float* partial_of(const Attention& op, unsigned row, unsigned head, unsigned split, unsigned splits) {
  return reinterpret_cast<float*>(op.scratch) +
         ((row * op.shape.heads + head) * splits + split) * (op.shape.head_size + 4);
}

/// Whether attend_tile() stores the keys and values itself, with a warp for each row, which spares a launch.
inline __host__ __device__ bool stores_own_cells(const Attention& op) {
  return !op.only_stores && op.qkv.rows <= attention_warps && op.shape.heads <= 16 * op.shape.kv_heads;
}

/// Merges the warps' partial results for the queries from `start` on.
template <class Tiling>
__device__ void store_results(const Attention& op, const Operand& out, const QueryTile& tile, unsigned start,
                              const typename Tiling::Shared& shared) {
  const unsigned size = op.shape.head_size;
#pragma unroll(Tiling::queries > 16 ? 4 : 1)
  for (unsigned query = start + warp_index(); query < min(tile.count(), start + Tiling::leaving);
       query += attention_warps) {
    const unsigned row = tile.row(query);
    const unsigned head = tile.head(query);
#pragma unroll
    for (unsigned part = 0; part < Tiling::size; part += 4 * warp_size) {
      const unsigned column = part + 4 * lane_index();
      if (column >= size) break;
      Mix mix = Mix::load(shared.partials[0][query - start], Tiling::size, column);
      for (unsigned other = 1; other < Tiling::cell_warps; ++other)
        mix.add(Mix::load(shared.partials[other][query - start], Tiling::size, column));
      if (gridDim.y == 1) {
        const float4 result = result_of(op, row, head, column, mix);
        *reinterpret_cast<float4*>(out.values(row) + head * size + column) = result;
        if (has_quantized_rows(out)) store_quantized(out, row, head * size + column, result);
      } else {
        mix.store(partial_of(op, row, head, blockIdx.y, gridDim.y), size, column);
      }
    }
  }
}

/// The grid is (tiles * KV heads, splits). Writes `out`'s floats and any quantised rows, or with several splits a
/// partial result for each.
template <class Tiling>
__global__ void __launch_bounds__(attention_threads)
    attend_tile(const __grid_constant__ Attention op, const __grid_constant__ Operand out, unsigned queries_a_tile) {
  constexpr unsigned fetched = Tiling::cells / attention_warps;
  constexpr unsigned scored = Tiling::cells / Tiling::cell_warps;
  auto& shared = shared_memory<typename Tiling::Shared>();
  const unsigned warp = warp_index();
  const unsigned cell_warp = warp % Tiling::cell_warps;
  constexpr unsigned columns = Tiling::size / Tiling::column_warps;
  const unsigned first_column = warp / Tiling::cell_warps % Tiling::column_warps * columns;
  const unsigned first_query = warp / Tiling::cell_warps / Tiling::column_warps * 16;
  const QueryTile tile{op, queries_a_tile};
  const unsigned kv_head = tile.kv_head();
  await_turn();
  const ListWalk walk{op, tile};
  const RowView views[2] = {op.views[tile.row(first_query + lane_index() / 4)],
                            op.views[tile.row(first_query + lane_index() / 4 + 8)]};

  const auto look_up = [&](unsigned first) {
    const unsigned entry = first + warp * fetched + lane_index() % fetched;
    return entry < walk.end() ? op.cell_list[entry] : no_cell;
  };
  const auto fetch = [&](unsigned stage, unsigned first, unsigned cell) {
    if (first < walk.end())
      shared.chunks[stage].template fetch<Tiling::cache_type, fetched>(op, kv_head, warp * fetched, cell);
    commit_copies();
  };
  unsigned first = walk.next(walk.start());
  unsigned second = walk.next(first + Tiling::cells);
  const unsigned cells[2] = {look_up(first), look_up(second)};
  const unsigned own_entry = views[0].entry(views[0].visible() - 1);
  // Several rows may see each other anywhere in the list, so every block stores them, and all write the same bytes.
  if (stores_own_cells(op) && (op.qkv.rows > 1 || (own_entry >= walk.start() && own_entry < walk.end()))) {
    if (warp < op.qkv.rows) store_cell(op, warp, kv_head, op.qkv.rows > 1 ? op.views[warp].cell : views[0].cell);
    __syncthreads();
  }
  const auto fill_chunks = [&] {
#pragma unroll 1
    for (unsigned stage = 0; stage < 2; ++stage)
      fetch(stage, stage == 0 ? first : second, stage == 0 ? cells[0] : cells[1]);
  };
  if constexpr (!Tiling::compact) fill_chunks();
  stage_queries<Tiling>(op, tile, shared);
  __syncthreads();

  WarpSoftmax<Tiling::size, columns> softmax{shared.in.queries + first_query, shared.in.factors + first_query,
                                             first_column};
  if constexpr (Tiling::compact) {
    __syncthreads();
    fill_chunks();
  }
  for (unsigned stage = 0; first < walk.end(); stage ^= 1) {
    const unsigned third = walk.next(second + Tiling::cells);
    const unsigned cell = look_up(third);
    await_copies<1>();
    __syncthreads();
    const auto& chunk = shared.chunks[stage];
    const unsigned skip = cell_warp * scored;
    softmax.template add<scored>(chunk.keys + skip, chunk.values + skip, first + skip, walk.end(), views);
    __syncthreads();
    fetch(stage, third, cell);
    first = second;
    second = third;
  }
#pragma unroll 1
  for (unsigned start = 0; start < Tiling::queries; start += Tiling::leaving) {
    __syncthreads();
    if (first_query - start < Tiling::leaving) softmax.store(shared.partials[cell_warp] + (first_query - start));
    __syncthreads();
    store_results<Tiling>(op, out, tile, start, shared);
  }
}

}  // namespace ntx::detail::cuda
