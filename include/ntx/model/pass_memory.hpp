// The memory that passes work in, on the device and on the host.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ntx/model/workspace.hpp"

namespace ntx::detail {

template <io::IoBackend Io>
std::vector<float> read_vector(const Weight& weight, Io& io) {
  std::vector<std::byte> blocks(weight.tensor.bytes());
  io::read_range(io, weight.tensor.file, weight.tensor.offset, blocks);
  std::vector<float> values(weight.tensor.columns());
  weight.format->decode_row(blocks.data(), values);
  return values;
}

class PassMemory {
 public:
  /// Loads the norms and biases.
  template <io::IoBackend Io>
  PassMemory(const Description& model, const WorkspaceLayout& layout, Io& io, Device& device)
      : layout_{layout},
        width_{model.shape.width},
        memory_{device.allocate(layout.device_bytes)},
        host_{device, layout.host_bytes} {
    const auto load = [&](std::uint64_t offset, std::span<const float> values) {
      device.upload(Queue::compute, on_device<std::byte>(offset), std::as_bytes(values));
      device.finish(Queue::compute);
    };
    for (VectorId id = 0; id < model.vectors.size(); ++id) load(layout.vectors[id], read_vector(model.vectors[id], io));
    if (!model.mean_changes.empty()) load(layout.mean_changes, model.mean_changes);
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

  const float* vector(VectorId id) const { return on_device<float>(layout_.vectors[id]); }
  const float* vector(std::optional<VectorId> id) const { return id ? vector(*id) : nullptr; }
  const float* mean_change(std::size_t layer) const { return on_device<float>(layout_.mean_changes) + layer * width_; }
  Activations residual(std::uint32_t rows) const { return {on_device<float>(layout_.residual), rows, width_, width_}; }
  Activations results(std::uint32_t rows, std::uint32_t width) const {
    return {on_device<float>(layout_.results), rows, width, width};
  }
  Operand operand(std::uint32_t rows, std::uint32_t width, const Recipe& recipe = {}) const {
    return {on_device<std::byte>(layout_.operand), rows, width, recipe};
  }
  /// On the host.
  std::span<float> logits() const { return {on_host<float>(layout_.logits), layout_.logit_floats}; }

 private:
  const WorkspaceLayout& layout_;
  std::uint32_t width_;
  DeviceMemory memory_;
  HostBuffer host_;
};

}  // namespace ntx::detail
