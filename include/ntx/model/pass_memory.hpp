// The memory that passes work in, on the device and on the host.
#pragma once

#include <algorithm>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "ntx/model/workspace.hpp"

namespace ntx::detail {

inline std::vector<float> read_vector(const Weight& weight, AnyBackend& io) {
  std::vector<std::byte> blocks(weight.tensor.bytes());
  io::read_range(io, weight.tensor.file, weight.tensor.offset, blocks);
  std::vector<float> values(weight.tensor.columns() * weight.tensor.rows());
  weight.format->decode_row(blocks.data(), values);
  return values;
}

inline std::vector<float> read_vector(const Vector& vector, AnyBackend& io) {
  return vector.weight ? read_vector(*vector.weight, io) : std::vector(vector.size, 1.0F);
}

class PassMemory {
 public:
  /// Loads the norms and biases.
  PassMemory(const Description& model, WorkspaceLayout layout, AnyBackend& io, Device& device)
      : layout_{std::move(layout)},
        width_{model.streams * model.shape.width},
        memory_{device.allocate(layout_.device_bytes)},
        host_{device, layout_.host_bytes} {
    const auto load = [&](std::uint64_t offset, std::span<const float> values) {
      device.upload(Queue::compute, on_device<std::byte>(offset), std::as_bytes(values));
      device.finish(Queue::compute);
    };
    for (VectorId id = 0; id < model.vectors.size(); ++id) {
      const std::vector<float> values = read_vector(model.vectors[id], io);
      load(layout_.vectors[id], values);
      vectors_.push_back(on_device<float>(layout_.vectors[id]));
      const std::optional<std::uint64_t> copy = layout_.host_vectors[id];
      if (copy) std::ranges::copy(values, on_host<float>(*copy));
      host_vectors_.push_back(copy ? on_host<float>(*copy) : nullptr);
    }
    if (!model.mean_changes.empty()) load(layout_.mean_changes, model.mean_changes);
  }

  const WorkspaceLayout& layout() const { return layout_; }
  const HostBuffer& host() const { return host_; }

  template <class T>
  T* on_device(std::uint64_t offset) const {
    return reinterpret_cast<T*>(memory_.get() + offset);
  }
  template <class T>
  T* on_host(std::uint64_t offset) const {
    return reinterpret_cast<T*>(host_.data() + offset);
  }

  const float* mean_change(std::size_t layer) const { return on_device<float>(layout_.mean_changes) + layer * width_; }
  Activations residual(std::uint32_t rows) const { return {on_device<float>(layout_.residual), rows, width_, width_}; }
  BlockState state(std::size_t layer, std::size_t block) const {
    const auto [own, matrices] = layout_.states[layer][block];
    return {on_device<std::byte>(own), on_device<std::byte>(layout_.state_matrices + matrices), layout_.slot_stride};
  }
  /// Those of all blocks.
  std::span<std::byte> state_matrices(std::uint32_t slot) const {
    return {on_device<std::byte>(layout_.state_matrices + slot * layout_.slot_stride), layout_.slot_stride};
  }
  Pass pass(const Description& model, const Capacity& capacity, Device& device, Weights& weights,
            const PassInputs& inputs, std::uint32_t most_visible) const {
    const Activations all = residual(inputs.rows);
    return {.model = model,
            .capacity = capacity,
            .device = device,
            .weights = weights,
            .vectors = vectors_,
            .host_vectors = host_vectors_,
            .inputs = inputs,
            .residual = all,
            .input = all.columns(0, model.shape.width),
            .output = all.columns(0, model.shape.width),
            .operand_storage = on_device<std::byte>(layout_.operand),
            .result_storage = on_device<float>(layout_.results),
            .scratch = on_device<std::byte>(layout_.block_scratch),
            .held = on_device<float>(layout_.held),
            .most_visible = most_visible};
  }
  /// One of the two that the pass's inputs describe.
  Pass micro_batch(const Pass& whole, unsigned index) const {
    const PassInputs& all = whole.inputs;
    const std::uint32_t first = index * all.micro_batches.rows[0];
    const std::uint32_t rows = all.micro_batches.rows.at(index);
    Pass pass = whole.of_rows(first, rows);
    pass.inputs = all.for_attention(first, rows);
    if (whole.model.kinds.window > 0) pass.inputs.window_views = all.window_views + first;
    if (whole.model.has_ngrams()) pass.inputs.ngram_rows = all.ngram_rows + first * whole.model.ngrams.bytes_a_token();
    pass.inputs.recurrence = all.micro_batches.recurrences.at(index);
    if (index == 0) return pass;
    if (!layout_.second) throw std::logic_error{"there is no room for a second micro-batch"};
    const MicroBatchLayout& own = *layout_.second;
    pass.operand_storage = on_device<std::byte>(own.operand);
    pass.result_storage = on_device<float>(own.results);
    pass.scratch = on_device<std::byte>(own.block_scratch);
    pass.held = on_device<float>(own.held);
    return pass;
  }
  /// For whole passes, and then for a second micro-batch if there is room for one.
  std::vector<MixtureMemory> for_experts(std::uint32_t batch) const {
    const auto memory = [&](const auto& at, std::uint32_t rows) -> MixtureMemory {
      return {at.experts,
              rows,
              on_device<std::byte>(at.expert_scratch),
              on_device<std::byte>(at.operand),
              on_device<float>(at.results),
              host_,
              at.host_expert_scratch};
    };
    std::vector all{memory(layout_, batch)};
    if (layout_.second) all.push_back(memory(*layout_.second, most_micro_batch_rows));
    return all;
  }
  /// On the host.
  std::span<float> logits() const { return {on_host<float>(layout_.logits), layout_.logit_floats}; }

 private:
  WorkspaceLayout layout_;
  std::uint32_t width_;
  DeviceMemory memory_;
  HostBuffer host_;
  std::vector<const float*> vectors_;
  std::vector<const float*> host_vectors_;
};

}  // namespace ntx::detail
