// The layout of the memory that passes work in. Planning takes the sizes from here, and so do the allocations.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "ntx/blocks/block.hpp"
#include "ntx/memory/hidden_states.hpp"
#include "ntx/memory/kv_cache.hpp"
#include "ntx/memory/sequence_transfer.hpp"
#include "ntx/model/check_options.hpp"

namespace ntx::detail {

/// What a pass sends to the device, packed for one copy.
struct InputLayout {
  InputLayout(const Description& model, std::uint64_t rows, std::uint64_t state_steps, std::uint64_t listed_cells) {
    Carver carver{segment_alignment};
    carver.take(rows * sizeof(HiddenLink));  // They are written before the other sizes are known.
    embeddings = carver.take(rows * model.matrices[model.embedding].tensor.row_bytes());
    ngram_rows = carver.take(model.has_ngrams() ? rows * model.ngrams.bytes_a_token() : 0);
    rotations = carver.take(rows * model.rotated_pairs() * sizeof(Rotation));
    views = carver.take(rows * sizeof(RowView));
    window_views = carver.take(model.kinds.window > 0 ? rows * sizeof(RowView) : 0);
    logit_rows = carver.take(rows * sizeof(std::uint32_t));
    // Micro-batches have runs of their own.
    runs = carver.take(std::min(rows + Routing::few_rows, state_steps) * sizeof(StateRun));
    pieces = carver.take(state_steps * sizeof(StatePiece));
    steps = carver.take(state_steps * sizeof(StateStep));
    cell_list = carver.take(listed_cells * sizeof(std::uint32_t));
    bytes = carver.end();
  }

  static InputLayout largest(const Description& model, const Capacity& capacity) {
    return {model, capacity.batch, model.kinds.recurrent ? Recurrence::most_steps(capacity.batch) : 0,
            (model.kinds.window > 0 ? 2 : 1) * KvCache::most_listed(capacity.context, capacity.batch)};
  }

  std::uint64_t embeddings, ngram_rows, rotations, views, window_views, logit_rows, runs, pieces, steps, cell_list,
      bytes;
};

/// The most that any block takes, or the output matrix's operand.
inline Scratch most_scratch(const Description& model, const DeviceInfo& device, const Capacity& capacity,
                            std::uint32_t rows) {
  Scratch most{device.operand_bytes(rows, model.shape.width)};
  if (model.is_mtp) {
    const std::uint32_t joined = rows * model.streams;
    const std::uint32_t width = model.shape.width;
    most = most.or_else(
        Scratch{device.operand_bytes(joined, 2 * width), std::uint64_t{joined} * 2 * width}.holding(rows, width));
  }
  model.for_each_block([&](const Block& block) { most = most.or_else(block.scratch(device, capacity, rows)); });
  return most;
}

/// An array on the device that only long passes fill.
struct IdleArray {
  /// Passes of up to so many rows use only its first `bytes`.
  struct Need {
    std::uint32_t rows = 0;
    std::uint64_t bytes = 0;
  };

  std::uint64_t busy_bytes(std::uint32_t rows) const {
    const auto need = std::ranges::lower_bound(needs, rows, {}, &Need::rows);
    return need != needs.end() ? std::min(need->bytes, bytes) : bytes;
  }

  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  std::vector<Need> needs;  ///< They ascend.
};

/// Offsets of a BlockState: into the workspace, and into each slot's matrices.
struct StateOffsets {
  std::uint64_t own = 0, matrices = 0;
};

/// What the second micro-batch of a pass has to itself. The offsets are as in a WorkspaceLayout.
struct MicroBatchLayout {
  ExpertScratch experts;
  std::uint64_t operand = 0, results = 0, block_scratch = 0, held = 0, expert_scratch = 0, host_expert_scratch = 0;
};

/// Offsets into one allocation on the device, and one on the host.
struct WorkspaceLayout {
  /// States pass to the host and back in slices of up to this size, which holds the largest heads of one transfer.
  static constexpr std::uint64_t transfer_bytes = SequenceTransfer::most_cells * 512 * sizeof(Half);

  /// A device writes the best tokens straight to the host if they take no more.
  static constexpr std::uint64_t ranked_bytes = kib(8);

  WorkspaceLayout(const Description& model, const DeviceInfo& info, const DeviceInfo& cpu, const Capacity& capacity)
      : experts{model.experts.shape, capacity.batch, capacity.shared_rows} {
    const ModelShape& shape = model.shape;
    const std::uint64_t input_bytes = InputLayout::largest(model, capacity).bytes;
    const Scratch most = most_scratch(model, info, capacity, capacity.batch);
    // Room to rank one row's logits, in three aligned parts.
    const std::uint64_t ranking = shape.vocabulary + 2 * Ranking::most_on_device +
                                  Ranking::scratch_size(shape.vocabulary, Ranking::most_on_device) + segment_alignment;
    result_floats = std::max(most.result_floats, capacity.ranked_rows * ranking);
    const std::uint64_t residual_row = std::uint64_t{model.streams} * shape.width * sizeof(float);

    Carver device{segment_alignment};
    for (const Layer& layer : model.layers) {
      std::vector<StateOffsets>& own = states.emplace_back();
      for (const auto& block : layer.blocks) {
        own.push_back({device.take(block->state_bytes(capacity)), slot_stride});
        slot_stride += block->state_matrix_bytes();
      }
    }
    state_matrices = device.take(capacity.slots * slot_stride);
    inputs = device.take(input_bytes);
    residual = device.take(capacity.batch * residual_row);
    operand = device.take(most.operand_bytes);
    results = device.take(result_floats * sizeof(float));
    block_scratch = device.take(most.scratch_bytes);
    held = device.take(most.held_floats * sizeof(float));
    // No pass is under way during a transfer, so it has the memory that passes fill afresh.
    transfer = inputs;
    device.take(left_after(transfer_end(), device.end()));
    expert_scratch = device.take(experts.device_bytes);
    if (info.own_memory && !model.routers.empty()) {
      // Any pass may slice its logits through all of these, so the cache gets none of them.
      const std::uint64_t logit_room = std::max(capacity.logit_rows, capacity.ranked_rows) * ranking;
      result_floats =
          std::min(result_floats, std::max(most_scratch(model, info, capacity, usual_batch).result_floats, logit_room));
      list_idle(model, info, capacity, device.end());
    }
    if (!model.routers.empty() && !model.is_mtp && capacity.shared_rows > 1)
      add_micro_batch(model, info, capacity, device);
    hidden = device.take(std::uint64_t{HiddenStates::entries(capacity)} * model.streams * shape.width * sizeof(float));
    scratch_bytes = device.end() - inputs;
    for (const Vector& vector : model.vectors) vectors.push_back(device.take(vector.size * sizeof(float)));
    mean_changes = device.take(model.mean_changes.size() * sizeof(float));
    device_bytes = device.end();

    const std::uint64_t embedding_row = model.matrices[model.embedding].tensor.row_bytes();
    Carver host{page_bytes};
    for (const Vector& vector : model.vectors) {
      host_vectors.emplace_back();
      if (vector.for_cpu && capacity.shared_rows > 0) host_vectors.back() = host.take(vector.size * sizeof(float));
    }
    host_inputs = host.take(input_bytes);
    logit_floats = std::uint64_t{capacity.logit_rows} * shape.vocabulary;
    logits = host.take(logit_floats * sizeof(float));
    host_expert_scratch = host.take(experts.host_bytes);
    if (second) second->host_expert_scratch = host.take(second->experts.host_bytes);
    bounce_bytes = RowReader::bounce_bytes(embedding_row, 16);
    bounce = host.take(bounce_bytes);
    // A prompt reads very many small rows of these, so only a deep queue keeps a drive busy.
    if (model.has_ngrams()) ngram_bounce_bytes = RowReader::bounce_bytes(model.ngrams.weight.tensor.row_bytes(), 128);
    ngram_bounce = host.take(ngram_bounce_bytes);
    host_transfer = host_inputs;
    host.take(left_after(host_transfer + transfer_bytes, host.end()));
    ranked = host.take(ranked_bytes);
    host_bytes = host.end();

    if (capacity.shared_rows == 0) return;
    const Scratch on_cpu = most_scratch(model, cpu, capacity, capacity.shared_rows);
    // What the device adds straight to the residual, the CPU must first write somewhere.
    const std::uint64_t handed_over = std::max(on_cpu.result_floats, std::uint64_t{capacity.shared_rows} * shape.width);
    Carver operands{page_bytes};
    operands.take(on_cpu.operand_bytes);
    if (!model.routers.empty())
      experts.cpu_lone_input = operands.take(cpu.operand_bytes(Routing::few_rows, shape.width));
    if (second) {
      second->experts.cpu_operand =
          operands.take(most_scratch(model, cpu, capacity, most_micro_batch_rows).operand_bytes);
      second->experts.cpu_lone_input = operands.take(cpu.operand_bytes(most_micro_batch_rows, shape.width));
    }
    partner = {
        operands.end(),
        round_up(std::max((second ? second->experts : experts).cpu_bytes, handed_over * sizeof(float)), page_bytes)};
  }

  std::uint64_t state_bytes() const { return inputs; }
  /// What the expert cache can borrow during a pass of so many rows.
  std::uint64_t idle_bytes(std::uint32_t rows) const {
    std::uint64_t sum = 0;
    for (const IdleArray& array : idle) sum += array.bytes - array.busy_bytes(rows);
    return sum;
  }
  std::uint64_t vector_bytes() const { return device_bytes - state_bytes() - scratch_bytes; }

  std::vector<std::vector<StateOffsets>> states;  ///< [layer][block]
  std::uint64_t state_matrices, slot_stride = 0;
  std::uint64_t inputs, residual, operand, block_scratch, held, expert_scratch, scratch_bytes;
  std::uint64_t results, result_floats;  ///< Each block's in turn, and then a slice of the logits of up to so many.
  std::vector<std::uint64_t> vectors;
  std::uint64_t mean_changes, device_bytes;

  std::uint64_t host_inputs, logits, logit_floats, host_expert_scratch, host_bytes;
  std::uint64_t bounce, bounce_bytes, ngram_bounce, ngram_bounce_bytes = 0;
  std::vector<std::optional<std::uint64_t>> host_vectors;
  std::uint64_t transfer, host_transfer;
  std::uint64_t hidden, ranked;
  CpuPartner::Sizes partner;
  ExpertScratch experts;
  std::optional<MicroBatchLayout> second;
  std::vector<IdleArray> idle;

 private:
  std::uint64_t transfer_end() const {
    return transfer + transfer_bytes + SequenceTransfer::most_cells * sizeof(CellId);
  }

  void add_micro_batch(const Description& model, const DeviceInfo& info, Capacity capacity, Carver& device) {
    const std::uint32_t rows = capacity.batch = most_micro_batch_rows;
    const Scratch most = most_scratch(model, info, capacity, rows);
    const ExpertScratch own{model.experts.shape, rows, rows, &experts};
    second = {own,
              device.take(most.operand_bytes),
              device.take(most.result_floats * sizeof(float)),
              device.take(most.scratch_bytes),
              device.take(most.held_floats * sizeof(float)),
              device.take(own.device_bytes)};
  }

  /// `end` is that of the experts' scratch.
  void list_idle(const Description& model, const DeviceInfo& info, const Capacity& capacity, std::uint64_t end) {
    constexpr std::uint32_t least_rows = 64;  // Or most draft trees and a server's steps would drive experts out.
    if (capacity.batch <= least_rows) return;
    const std::array starts{residual, operand, results, block_scratch, held, expert_scratch, end};
    for (std::size_t i = 0; i + 1 < starts.size(); ++i) idle.push_back({starts[i], starts[i + 1] - starts[i]});
    for (std::uint32_t rows = least_rows; rows < capacity.batch; rows *= 2) {
      const Scratch busy = most_scratch(model, info, capacity, rows);
      const std::uint64_t plane = std::uint64_t{rows} * model.shape.width * sizeof(float);
      const std::array bytes{model.streams * plane,
                             busy.operand_bytes,
                             std::max(busy.result_floats, result_floats) * sizeof(float),
                             busy.scratch_bytes,
                             busy.held_floats * sizeof(float),
                             experts.results + model.experts.shape.used * plane};
      for (std::size_t i = 0; i < idle.size(); ++i) {
        const std::uint64_t smaller =
            idle[i].needs.empty() ? left_after(transfer_end(), starts[i]) : idle[i].needs.back().bytes;
        idle[i].needs.push_back({rows, round_up(std::max(bytes[i], smaller), segment_alignment)});
      }
    }
  }
};

}  // namespace ntx::detail
