// Moves the blocks' states between the device and the host, through a small buffer on each side.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ntx/memory/hybrid_memory.hpp"
#include "ntx/memory/sequence_transfer.hpp"
#include "ntx/model/mtp_head.hpp"
#include "ntx/model/state_lender.hpp"

namespace ntx::detail {

class StateCopier final : public SequenceTransfer {
 public:
  /// Its arguments must outlive it. `mtp` may be null.
  StateCopier(const Description& model, const Placement& placement, const PassMemory& memory, const MtpHead* mtp,
              HybridMemory& cache, StateLender& lender, Device& device)
      : model_{model},
        placement_{placement},
        memory_{memory},
        mtp_{mtp},
        cache_{cache},
        lender_{lender},
        device_{device} {}

  std::string identity() const override {
    std::string text = concat(placement_.fingerprint, device_.info().kernels == KernelFamily::cuda ? " cuda" : " cpu",
                              placement_.cache_type == CacheType::f16 ? " f16" : " q8_0");
    for (const std::uint32_t layer : placement_.skipped.layers) text += concat(" -", layer);
    return mtp_ != nullptr ? concat(text, " mtp ", mtp_->placement().fingerprint) : text;
  }

  std::uint64_t cell_bytes() const override { return entry_bytes(By::cell); }

  void save_cells(SequenceId sequence, std::uint32_t first, std::uint32_t count, const Sink& sink) override {
    copy(By::cell, cache_.trunk(sequence).subspan(first, count), sink, {});
  }

  void load_cells(SequenceId sequence, std::span<const Token> tokens, std::uint32_t skip, std::uint32_t count,
                  const Source& source) override {
    std::vector<Row> rows;
    rows.reserve(tokens.size());
    for (std::uint32_t position = cache_.length(sequence); const Token token : tokens)
      rows.push_back({token, position++, sequence});
    cache_.admit(rows, Branches::dropped);
    std::vector<std::uint32_t> entries(count, Packing::no_entry);
    std::ranges::copy(cache_.trunk(sequence).last(tokens.size()), entries.begin() + skip);
    copy(By::cell, entries, {}, source);
  }

  bool needs_checkpoints() const override { return model_.kinds.any(); }
  std::vector<std::uint32_t> checkpoints(SequenceId sequence) const override { return cache_.kept_lengths(sequence); }
  std::uint64_t checkpoint_bytes(std::uint32_t length) const override {
    return entry_bytes(By::slot) +
           std::min<std::uint64_t>(length, left_after(model_.kinds.window, 1)) * entry_bytes(By::window_cell);
  }
  void save_checkpoint(SequenceId sequence, std::uint32_t length, const Sink& sink) override {
    copy(cache_.checkpoint_at(sequence, length), sink, {});
  }
  void load_checkpoint(SequenceId sequence, const Source& source) override {
    try {
      copy(cache_.add_checkpoint(sequence), {}, source);
    } catch (...) {
      cache_.abandon_pass();
      throw;
    }
  }

 private:
  using By = StateArray::By;
  static_assert(no_slot == Packing::no_entry);

  /// `visit` gets an array, the bytes of an entry, and those from one entry to the next. Only slots lie apart.
  template <class Visit>
  void for_each_array(By by, const Visit& visit) const {
    const auto visit_blocks = [&](const Description& model, const PassMemory& memory) {
      for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
        for (std::size_t block = 0; block < model.layers[layer].blocks.size(); ++block) {
          const Block& own = *model.layers[layer].blocks[block];
          const BlockState state = memory.state(layer, block);
          if (by == By::slot && own.state_matrix_bytes() > 0)
            visit(state.matrices, own.state_matrix_bytes(), state.slot_stride);
          for (const StateArray& array : own.state_arrays(placement_.capacity)) {
            if (array.by == by) visit(state.own + array.offset, array.entry_bytes, array.entry_bytes);
          }
        }
      }
    };
    visit_blocks(model_, memory_);
    if (mtp_ == nullptr) return;
    visit_blocks(mtp_->block(), mtp_->memory());
    const std::uint64_t hidden_bytes = sizeof(float) * model_.streams * model_.shape.width;
    if (by == By::slot) visit(memory_.on_device<std::byte>(memory_.layout().hidden), hidden_bytes, hidden_bytes);
  }

  std::uint64_t entry_bytes(By by) const {
    std::uint64_t sum = 0;
    for_each_array(by,
                   [&](const std::byte* /*array*/, std::uint64_t bytes, std::uint64_t /*stride*/) { sum += bytes; });
    return sum;
  }

  // Each takes either a sink or a source.

  void copy(const HybridMemory::Checkpoint& checkpoint, const Sink& sink, const Source& source) {
    device_.attach();
    if (source) lender_.before_writing(checkpoint.slot);
    const std::byte* const parked = lender_.parked(checkpoint.slot);
    const std::span matrices = memory_.state_matrices(checkpoint.slot);
    for_each_array(By::slot, [&](std::byte* array, std::uint64_t bytes, std::uint64_t stride) {
      std::byte* const entry = array + checkpoint.slot * stride;
      const bool is_parked = parked != nullptr && !std::less{}(entry, matrices.data()) &&
                             std::less{}(entry, std::to_address(matrices.end()));
      for (std::uint64_t done = 0; done < bytes; done += WorkspaceLayout::transfer_bytes) {
        const std::size_t size = std::min(bytes - done, WorkspaceLayout::transfer_bytes);
        is_parked ? sink({parked + (entry - matrices.data()) + done, size}) : move(entry + done, size, sink, source);
      }
    });
    device_.finish(Queue::compute);
    const std::span window = checkpoint.window;
    for (std::size_t done = 0; done < window.size(); done += most_cells)
      copy(By::window_cell, window.subspan(done, std::min<std::size_t>(most_cells, window.size() - done)), sink,
           source);
  }

  void copy(By by, std::span<const std::uint32_t> entries, const Sink& sink, const Source& source) {
    device_.attach();
    auto* const packed = memory_.on_device<std::byte>(memory_.layout().transfer);
    std::byte* const listed = packed + WorkspaceLayout::transfer_bytes;
    device_.upload(Queue::compute, listed, std::as_bytes(entries));
    for_each_array(by, [&](std::byte* array, std::uint64_t bytes, std::uint64_t /*stride*/) {
      const Packing packing{array,
                            static_cast<std::uint32_t>(bytes),
                            reinterpret_cast<const std::uint32_t*>(listed),
                            static_cast<std::uint32_t>(entries.size()),
                            packed,
                            !sink};
      if (sink) device_.apply({packing});
      move(packed, entries.size() * bytes, sink, source);
      if (source) device_.apply({packing});
    });
    device_.finish(Queue::compute);
  }

  void move(std::byte* on_device, std::size_t bytes, const Sink& sink, const Source& source) {
    const std::span slice{memory_.on_host<std::byte>(memory_.layout().host_transfer), bytes};
    if (sink) device_.download(slice.data(), bytes, on_device, bytes, bytes, 1);
    device_.finish(Queue::compute);
    if (sink) return sink(slice);
    source(slice);
    device_.upload(Queue::compute, on_device, slice);
  }

  const Description& model_;
  const Placement& placement_;
  const PassMemory& memory_;
  const MtpHead* mtp_;
  HybridMemory& cache_;
  StateLender& lender_;
  Device& device_;
};

}  // namespace ntx::detail
