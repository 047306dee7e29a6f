// What a model needs of a machine, as the numbers that planning works with.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ntx/model/recordings.hpp"
#include "ntx/model/state_capacity.hpp"
#include "ntx/model/workspace.hpp"
#include "ntx/plan/needs.hpp"

namespace ntx::detail {

inline constexpr std::uint64_t program_bytes = mib(12);

/// What takes memory besides the model itself.
struct Overheads {
  std::uint64_t header_bytes = 0;  ///< Stands for the memory that the metadata and the tokenizer take.
  std::uint64_t ram = 0;           ///< The backend's and the caller's.
  Budgets draft;                   ///< All that a draft model takes.
};

inline void list_weights(const Description& model, Needs& needs) {
  const auto tensor_of = [&](MatrixId id) {
    const gguf::TensorInfo& tensor = model.matrices[id].tensor;
    const auto layer = std::ranges::partition_point(model.layers, [id](const Layer& l) { return l.end_matrix <= id; });
    return tier::Tensor{tensor.name, static_cast<std::uint32_t>(layer - model.layers.begin()),
                        static_cast<std::uint32_t>(tensor.rows()), tensor.row_bytes()};
  };
  for (MatrixId id = 0; id < model.used_matrices(); ++id) needs.matrices.push_back(tensor_of(id));
  if (model.embedding != model.output.matrix) needs.table = tensor_of(model.embedding);
  for (std::uint32_t bank = 0; bank < model.routers.size(); ++bank) {
    const std::span<const Expert> experts = model.experts.of_layer(bank);
    const Router& router = model.routers[bank];
    BankNeeds& own = needs.banks.emplace_back(
        BankNeeds{router.layer, {router.scores.matrix}, model.experts.shape.used, slot_size(experts)});
    if (router.shared_gate) own.routers.push_back(router.shared_gate->matrix);
    for (const Expert& expert : experts) own.file_bytes.push_back(file_bytes(expert));
  }
  for (const Vector& vector : model.vectors) needs.vector_bytes += vector.weight ? vector.weight->tensor.bytes() : 0;
  for (const RopeTable& rope : model.ropes) needs.vector_bytes += rope.divisors ? rope.divisors->tensor.bytes() : 0;
}

inline Needs needs_of(const Description& model, const Capacity& capacity, const DeviceInfo& device,
                      const DeviceInfo& cpu, const Budgets& budgets, const Overheads& overheads) {
  constexpr std::uint64_t header_copies = 6;
  const std::uint64_t bookkeeping_bytes_a_cell = model.kinds.any() ? 24 : 12;
  constexpr std::uint64_t bookkeeping_bytes_an_expert = 1024;  // The lists of experts, slots and transfers.
  // A pass goes round a ring no more often than this, which bounds the lists of chunks.
  constexpr std::uint64_t most_ring_turns = 1024;

  Needs needs{.nearest = nearest_tier(device),
              .budgets = budgets,
              .vram_padding = segment_alignment,
              .ram_padding = 2 * page_bytes,
              .draft_order = model.draft_order,
              .keeps_output = capacity.mtp || !model.draft_order.empty()};
  list_weights(model, needs);
  std::uint64_t matrix_bytes = 0;
  for (const tier::Tensor& matrix : needs.matrices) matrix_bytes += matrix.bytes();
  const std::uint64_t widest_row = std::ranges::max(needs.matrices, {}, &tier::Tensor::row_bytes).row_bytes;
  needs.least_ring = std::max(Rings::least_bytes(widest_row), round_down(matrix_bytes / most_ring_turns, page_bytes));
  // A chunk is a sixteenth of a ring or more, and is in three lists that may have room to spare.
  const std::uint64_t chunk_lists =
      std::min(matrix_bytes / Rings::least_chunk, 16 * most_ring_turns) * 5 * sizeof(Segment);

  const WorkspaceLayout workspace{model, device, cpu, capacity};
  needs.vram = {.budget = budgets.vram, .draft = overheads.draft.vram};
  needs.ram = {.budget = budgets.ram,
               .scratch = workspace.host_bytes + workspace.partner.operand + workspace.partner.results,
               .draft = overheads.draft.ram};
  MemoryUse& near = needs.gpu() ? needs.vram : needs.ram;
  near.weights = workspace.vector_bytes();
  near.kv_cache = state_bytes(model, with_slots(model, capacity, 0));
  near.states = bytes_of_slots(model, capacity, capacity.sequences);
  near.checkpoints = workspace.state_bytes() - near.kv_cache - near.states;
  near.scratch += workspace.scratch_bytes;
  needs.idle_scratch = workspace.idle_bytes(usual_batch);
  needs.state_slot = workspace.slot_stride;
  if (needs.gpu()) {
    // The workspace, the matrices, the rings and any experts are each rounded up to a granule.
    needs.vram.runtime = device.context_bytes + (needs.banks.empty() ? 3 : 4) * device.granule + page_bytes +
                         model.matrices.size() * needs.vram_padding;
  }
  // As measured with exchanges and CUDA 13.0. A dense model has graphs only if it is resident, and then seldom fills
  // the budget.
  constexpr std::uint64_t graph_bytes_a_layer = Recordings::places * kib(160);
  if (device.kernels == KernelFamily::cuda) needs.vram.runtime += needs.banks.size() * graph_bytes_a_layer;
  needs.ram.runtime = program_bytes + overheads.ram + header_copies * overheads.header_bytes + cpu.host_bytes +
                      (needs.gpu() ? device.host_bytes : 0) + model.matrices.size() * needs.ram_padding +
                      bookkeeping_bytes_a_cell * KvCache::most_listed(capacity.context, capacity.batch) + chunk_lists +
                      model.mean_changes.size() * sizeof(float) +
                      bookkeeping_bytes_an_expert * model.experts.all.size();
  return needs;
}

}  // namespace ntx::detail
