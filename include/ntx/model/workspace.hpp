// The layout of the memory that passes work in. Planning takes the sizes from here, and so do the allocations.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ntx/experts/scratch.hpp"
#include "ntx/model/expert_planner.hpp"
#include "ntx/model/kv_cache.hpp"
#include "ntx/stream/pipeline.hpp"

namespace ntx::detail {

/// What a pass sends to the device, packed for one copy.
struct InputLayout {
  InputLayout(const Description& model, std::uint64_t rows, std::uint64_t listed_cells) {
    Carver carver{segment_alignment};
    embeddings = carver.take(rows * model.matrices[model.embedding].tensor.row_bytes());
    rotations = carver.take(rows * model.rotated_pairs * sizeof(Rotation));
    views = carver.take(rows * sizeof(RowView));
    logit_rows = carver.take(rows * sizeof(std::uint32_t));
    cell_list = carver.take(listed_cells * sizeof(std::uint32_t));
    bytes = carver.end();
  }

  std::uint64_t embeddings, rotations, views, logit_rows, cell_list, bytes;
};

struct Capacity {
  std::uint32_t context = 0;
  std::uint32_t batch = 0;
  std::uint32_t shared_rows = 0;  ///< The largest batch that the CPU may have a share of.
  std::uint32_t logit_rows = 0;
  std::uint32_t ranked_rows = 1;  ///< How many rows' logits the device must have room to rank.
  CacheType cache_type = CacheType::f16;
};

/// Offsets into one allocation on the device, and one on the host.
struct WorkspaceLayout {
  WorkspaceLayout(const Description& model, const DeviceInfo& info, const DeviceInfo& cpu, const Capacity& capacity) {
    const auto [context, batch, shared_rows, logit_rows, ranked_rows, cache_type] = capacity;
    const AttentionShape attention_shape = model.attention(context, cache_type);
    const ModelShape& shape = model.shape;
    const std::uint64_t input_bytes = InputLayout{model, batch, KvCache::most_listed(context, batch)}.bytes;
    const std::uint32_t widest_operand = std::max({shape.width, shape.query_width(), shape.ffn_width});
    const std::uint64_t widest_result =
        std::max({shape.query_width() + 2 * shape.kv_width(), 2 * shape.ffn_width, 2 * shape.experts});
    const std::uint32_t wave_rows = most_wave_rows(expert_shape(shape), batch);
    const auto operand_bytes = [&](const DeviceInfo& on, std::uint32_t rows) {
      return std::max(
          on.operand_bytes(rows, widest_operand),
          on.operand_bytes(std::min(wave_rows, rows * shape.experts_used), std::max(shape.width, shape.ffn_width)));
    };
    experts = {expert_shape(shape), batch, shared_rows};
    // Room to rank one row's logits, in three aligned parts.
    const std::uint64_t ranking = shape.vocabulary + 2 * Ranking::most_on_device +
                                  Ranking::scratch_size(shape.vocabulary, Ranking::most_on_device) + segment_alignment;
    result_floats =
        std::max({batch * widest_result, ranked_rows * ranking, std::uint64_t{wave_rows} * 2 * shape.ffn_width});
    layer_cache_bytes = round_up(attention_shape.cache_bytes(), segment_alignment);

    Carver device{segment_alignment};
    kv_cache = device.take(2 * shape.layers * layer_cache_bytes);
    inputs = device.take(input_bytes);
    residual = device.take(std::uint64_t{batch} * shape.width * sizeof(float));
    operand = device.take(operand_bytes(info, batch));
    results = device.take(result_floats * sizeof(float));
    attention = device.take(info.attention_scratch_bytes(attention_shape, batch));
    expert_scratch = device.take(experts.device_bytes);
    scratch_bytes = device.end() - inputs;
    for (const Weight& vector : model.vectors) vectors.push_back(device.take(vector.tensor.columns() * sizeof(float)));
    mean_changes = device.take(model.mean_changes.size() * sizeof(float));
    device_bytes = device.end();

    const std::uint64_t embedding_row = model.matrices[model.embedding].tensor.row_bytes();
    Carver host{page_bytes};
    host_inputs = host.take(input_bytes);
    logit_floats = std::uint64_t{logit_rows} * shape.vocabulary;
    logits = host.take(logit_floats * sizeof(float));
    host_expert_scratch = host.take(experts.host_bytes);
    bounce = host.take(RowLookup::reads_in_flight * enclosing_bytes(embedding_row));
    host_bytes = host.end();
    // What the device adds straight to the residual, the CPU must first write somewhere.
    const std::uint64_t widest_handover = std::max<std::uint64_t>(widest_result, shape.width);
    partner = {
        round_up(operand_bytes(cpu, shared_rows), page_bytes),
        round_up(shape.experts > 0 ? experts.cpu_bytes : shared_rows * widest_handover * sizeof(float), page_bytes)};
  }

  std::uint64_t kv_cache_bytes() const { return inputs - kv_cache; }
  std::uint64_t vector_bytes() const { return device_bytes - kv_cache_bytes() - scratch_bytes; }

  std::uint64_t kv_cache, layer_cache_bytes;  ///< Each layer's keys, then its values.
  std::uint64_t inputs, residual, operand, attention, expert_scratch, scratch_bytes;
  std::uint64_t results, result_floats;  ///< In turn: queries, keys and values; gate and up; a slice of the logits.
  std::vector<std::uint64_t> vectors;
  std::uint64_t mean_changes, device_bytes;

  std::uint64_t host_inputs, logits, logit_floats, host_expert_scratch, bounce, host_bytes;
  CpuPartner::Sizes partner;
  ExpertScratch experts;
};

}  // namespace ntx::detail
