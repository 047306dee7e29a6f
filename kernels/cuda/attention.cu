// Attention in up to three launches: store the keys and values; attend; merge the splits and complete the operand.
#include <algorithm>

#include "attend_tile.cuh"
#include "launchers.hpp"

namespace ntx::detail::cuda {
namespace {

// Merging takes a launch, which costs about as much as walking this many cells.
constexpr unsigned most_unsplit_cells = 256;
constexpr unsigned fewest_cells_a_split = 128;
constexpr unsigned most_cells_read_again = 2048;

__global__ void __launch_bounds__(attention_threads) store_cells(const __grid_constant__ Attention op) {
  await_turn();
  const unsigned kv_head = blockIdx.y * attention_warps + warp_index();
  if (kv_head < op.shape.kv_heads) store_cell(op, blockIdx.x, kv_head, op.views[blockIdx.x].cell);
}

// A block has 128 columns of a row, and its warps share out the splits.
__global__ void __launch_bounds__(attention_threads)
    merge_splits(const __grid_constant__ Attention op, const __grid_constant__ Operand out, unsigned splits) {
  await_turn();
  const unsigned row = blockIdx.x;
  const unsigned column = (blockIdx.y * warp_size + lane_index()) * 4;
  const unsigned size = op.shape.head_size;
  const unsigned warp = warp_index();
  Mix parts[most_splits / attention_warps];
#pragma unroll
  for (unsigned i = 0; i < most_splits / attention_warps; ++i) {
    const unsigned split = i * attention_warps + warp;
    if (column < out.width && split < splits)
      parts[i] = Mix::load(partial_of(op, row, column / size, split, splits), size, column % size);
  }
  Mix mix;
#pragma unroll
  for (const Mix& part : parts) mix.add(part);

  auto& others = shared_memory<Mix[attention_warps][warp_size]>();
  others[warp][lane_index()] = mix;
  __syncthreads();
  if (warp != 0) return;
  for (unsigned other = 1; other < attention_warps; ++other) mix.add(others[other][lane_index()]);
  store_operand(out, row, column,
                column < out.width ? result_of(op, row, column / size, column % size, mix) : float4{});
}

template <class Tiling>
void attend_tiles(const Attention& op, const Operand& out, const Stream& stream) {
  const AttentionShape& shape = op.shape;
  const unsigned wanted = op.most_visible > most_unsplit_cells ? op.most_visible / fewest_cells_a_split : 1;
  // Rows gain nothing from sharing a tile if they share no cells, or if that leaves multiprocessors idle.
  const bool apart =
      op.separate_lists || (out.rows <= few_vectors && out.rows * shape.kv_heads * wanted <= stream.multiprocessors);
  const unsigned group = shape.heads / shape.kv_heads;
  const unsigned queries = apart ? std::min(group, Tiling::queries) : Tiling::queries;
  const unsigned tiles = blocks_for(out.rows * group, queries);
  const unsigned together =
      std::min(stream.usable.blocks_that_fit(sizeof(typename Tiling::Shared), attention_threads), 2U);
  const unsigned splits = std::max(1U, std::min({wanted, together * stream.multiprocessors / (tiles * shape.kv_heads),
                                                 most_splits, most_partials / (out.rows * shape.heads)}));
  const Grid grid{{tiles * shape.kv_heads, splits}, attention_threads, sizeof(typename Tiling::Shared)};
  launch<attend_tile<Tiling>>(stream, grid, op, out, queries);
  if (splits > 1) {
    const dim3 blocks{out.rows, blocks_for(out.width, Panel::columns)};
    launch<merge_splits>(stream, {blocks, attention_threads, attention_threads * sizeof(Mix)}, op, out, splits);
  }
  if (splits > 1 ? has_halves(out, stream) : has_panels(out) || out.width != out.padded_width()) complete(out, stream);
}

template <CacheType Type, unsigned Size>
struct HeadKernels {
  using Many = AttentionTiling < Type, Size, Size < largest_head ? 4 : 2, Size<largest_head ? 1 : 2>;
  // Large heads leave no room for a chunk that four warps could share out.
  using Few = AttentionTiling<Type, Size, 1, blocks_for(Size, 128)>;

  static void attend(const Attention& op, const Operand& out, const Stream& stream) {
    // Several small tiles read the cells several times, which only a short context makes up for.
    const unsigned most_tiles = op.most_visible <= most_cells_read_again ? 4 : 1;
    const bool few =
        (op.separate_lists ? 1 : out.rows) * op.shape.heads <= most_tiles * Few::queries * op.shape.kv_heads;
    few ? attend_tiles<Few>(op, out, stream) : attend_tiles<Many>(op, out, stream);
  }
  static void load() {
    load_kernel<attend_tile<Many>>();
    load_kernel<attend_tile<Few>>();
  }
};

template <CacheType Type>
void attend_padded(const Attention& op, const Operand& out, const Stream& stream) {
  if (op.shape.head_size <= 64) return HeadKernels<Type, 64>::attend(op, out, stream);
  if (op.shape.head_size <= 96) return HeadKernels<Type, 96>::attend(op, out, stream);
  if (op.shape.head_size <= 128) return HeadKernels<Type, 128>::attend(op, out, stream);
  if (op.shape.head_size <= 256) return HeadKernels<Type, 256>::attend(op, out, stream);
  HeadKernels<Type, largest_head>::attend(op, out, stream);
}

template <CacheType Type>
void load_head_kernels() {
  HeadKernels<Type, 64>::load();
  HeadKernels<Type, 96>::load();
  HeadKernels<Type, 128>::load();
  HeadKernels<Type, 256>::load();
  HeadKernels<Type, largest_head>::load();
}

}  // namespace

void attend(const Attention& attention, const Operand& out, const Stream& stream) {
  const unsigned size = attention.shape.head_size;
  if (!takes_heads_of(size)) throw DeviceError{concat("the GPU cannot take heads of ", size)};
  if (!stores_own_cells(attention)) {
    const dim3 blocks{out.rows, blocks_for(attention.shape.kv_heads, attention_warps)};
    launch<store_cells>(stream, {blocks, attention_threads}, attention);
  }
  if (attention.only_stores) return;
  if (attention.shape.cache_type == CacheType::q8_0) return attend_padded<CacheType::q8_0>(attention, out, stream);
  attend_padded<CacheType::f16>(attention, out, stream);
}

void load_attention_kernels() {
  load_kernel<store_cells>();
  load_kernel<merge_splits>();
  load_head_kernels<CacheType::f16>();
  load_head_kernels<CacheType::q8_0>();
}

}  // namespace ntx::detail::cuda
