// Quantised weights times many rows, where arithmetic sets the pace. A block's warps share a tile of weights and a
// tile of the operand, and the next step is copied while they multiply. One warp sums all of a result's columns in
// order, so the tiling changes no bit.
#pragma once

#include "ntx/device/cuda/warp_product.cuh"

namespace ntx::detail::cuda {

/// A tile is `Size` by `Size`, and a warp has 32 rows of weights and half of the batch. Other shapes measure slower.
template <Unpacked F, unsigned Size>
struct WideTiling {
  using Format = F;
  static constexpr unsigned rows = Size;
  static constexpr unsigned batch_rows = Size;
  static constexpr unsigned panels = batch_rows / Panel::rows;
  static constexpr unsigned warp_rows = 32;
  static constexpr unsigned warp_panels = panels / 2;
  static constexpr unsigned threads = rows / warp_rows * 2 * warp_size;
  using Warp = WarpProduct<F, warp_rows / 16, warp_panels>;
  using Span = WeightSpan<F, rows>;
  static_assert(panels <= Panel::most_in_tile);

  struct Shared {
    Span spans[2];
    Panel inputs[2][panels];
    PanelSums sums[2][Unpacker<F>::has_offset ? panels : 1];
  };
};

/// A thread's part of the copies for a step, one instruction at a time. All at once, they would hold up the loads from
/// shared memory behind them, and cost a tenth of the speed.
template <class Tiling>
class WideCopier {
  using F = typename Tiling::Format;
  using Span = typename Tiling::Span;
  using Shared = typename Tiling::Shared;
  static constexpr unsigned row_lanes = 4;
  static constexpr unsigned row_step = Tiling::threads / row_lanes;
  static constexpr unsigned own_rows = Tiling::rows / row_step;
  static constexpr unsigned own_pieces = blocks_for(Span::pieces, row_lanes);
  static constexpr unsigned panel_pieces = sizeof(Panel) * Tiling::panels / 16;
  static constexpr unsigned sum_pieces = Unpacker<F>::has_offset ? sizeof(PanelSums) * Tiling::panels / 16 : 0;
  static constexpr unsigned whole_copies = panel_pieces / Tiling::threads;
  static_assert(panel_pieces % Tiling::threads + sum_pieces <= Tiling::threads);

 public:
  static constexpr unsigned weight_copies = own_rows * own_pieces;
  static constexpr unsigned input_copies = whole_copies + 1;

  __device__ WideCopier(Shared& shared, const BlockPlace<F>& place, const Operand& operand)
      : shared_{shared}, all_{operand}, first_input_{place.first_input}, row_bytes_{place.tile.row_bytes} {
#pragma unroll
    for (unsigned i = 0; i < own_rows; ++i)
      rows_[i] = reinterpret_cast<const std::byte*>(place.tile.blocks(threadIdx.x / row_lanes + i * row_step));
  }

  __device__ unsigned steps() const { return all_.steps; }

  __device__ void copy_weights(unsigned span, unsigned copy) const {
    const unsigned row = copy / own_pieces;
    const unsigned piece = copy % own_pieces * row_lanes + threadIdx.x % row_lanes;
    if (piece >= Span::pieces) return;
    shared_.spans[span % 2].fetch_piece(rows_[row] + span * Span::bytes, threadIdx.x / row_lanes + row * row_step,
                                        16 * piece, row_bytes_ - span * Span::bytes);
  }

  __device__ void copy_inputs(unsigned step, unsigned copy, bool wanted = true) const {
    const unsigned index = all_.index(step, first_input_);
    const unsigned piece = copy * Tiling::threads + threadIdx.x;
    // The last copy has the end of the panels and the sums. A branch would cut the compiler's schedule in two.
    const bool is_sum = copy == whole_copies && piece >= panel_pieces;
    const unsigned at = is_sum ? piece - panel_pieces : piece;
    void* const to = is_sum ? static_cast<void*>(shared_.sums[step % 2]) : shared_.inputs[step % 2];
    const void* const from = is_sum ? static_cast<const void*>(all_.sums + index) : all_.panels + index;
    copy_async_if(wanted && (copy < whole_copies || piece < panel_pieces + sum_pieces), static_cast<uint4*>(to) + at,
                  static_cast<const uint4*>(from) + at);
  }

 private:
  Shared& shared_;
  Panels all_;
  unsigned first_input_;
  unsigned row_bytes_;
  const std::byte* rows_[own_rows];
};

template <class Tiling>
__global__ void __launch_bounds__(Tiling::threads, 1)
    wide_product(const __grid_constant__ ProductList list, const __grid_constant__ Operand operand) {
  using F = typename Tiling::Format;
  using Span = typename Tiling::Span;
  auto& shared = shared_memory<typename Tiling::Shared>();
  const BlockPlace<F> place = place_block<F, Tiling>(list, operand);
  if (place.idle()) return;
  const Tile<F>& tile = place.tile;
  const unsigned first_input = place.first_input;
  const unsigned warp_row = warp_index() % (Tiling::rows / Tiling::warp_rows) * Tiling::warp_rows;
  const unsigned warp_panel = warp_index() / (Tiling::rows / Tiling::warp_rows) * Tiling::warp_panels;

  using Copier = WideCopier<Tiling>;
  const Copier copier{shared, place, operand};
  fetch_codebook<F, Tiling::threads>();
#pragma unroll
  for (unsigned copy = 0; copy < Copier::weight_copies; ++copy) copier.copy_weights(0, copy);
  await_turn();
#pragma unroll
  for (unsigned copy = 0; copy < Copier::input_copies; ++copy) copier.copy_inputs(0, copy);
  commit_copies();

  // The copies are spread over the first turns of a step, so that they have come when it ends.
  constexpr unsigned turns = Tiling::warp_panels * Span::steps / 2;
  typename Tiling::Warp product;
  const unsigned spans = copier.steps() / Span::steps;
  for (unsigned span = 0; span < spans; ++span) {
    const auto rows = shared.spans[span % 2].lane_rows(tile, span, warp_row + lane_index() / 4);
    const bool goes_on = span + 1 < spans;
#pragma unroll
    for (unsigned part = 0; part < Span::steps; ++part) {
      const unsigned step = span * Span::steps + part;
      await_copies<0>();
      __syncthreads();
      const LanePanels inputs{shared.inputs[step % 2] + warp_panel,
                              shared.sums[step % 2] + (Unpacker<F>::has_offset ? warp_panel : 0)};
      product.add_step(rows, part, inputs, [&](unsigned turn) {
        const unsigned weights = part == 0 ? Copier::weight_copies : 0;
        const unsigned copies = weights + Copier::input_copies;
#pragma unroll
        for (unsigned copy = 0; copy < Copier::weight_copies + Copier::input_copies; ++copy) {
          if (copy >= copies || copy * turns / copies != turn) continue;
          if (copy >= weights) copier.copy_inputs(step + 1, copy - weights, goes_on || part + 1 < Span::steps);
          if (copy < weights && goes_on) copier.copy_weights(span + 1, copy);
        }
        if (turn + 1 == turns) commit_copies();
      });
    }
  }
  product.for_each_sum([&](unsigned row, unsigned input, float sum) {
    tile.store(warp_row + row, first_input + warp_panel * Panel::rows + input, sum);
  });
}

template <class Tiling>
void multiply_wide(const Operand& operand, std::span<const Product> products, const Stream& stream) {
  const Grid grid{count_blocks<Tiling>(operand, products), Tiling::threads, sizeof(typename Tiling::Shared)};
  launch<wide_product<Tiling>>(stream, grid, ProductList{products, Tiling::rows}, operand);
}

}  // namespace ntx::detail::cuda
