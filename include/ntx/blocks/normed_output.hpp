// Blocks whose results are normed before they join the residual.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ntx/blocks/experts.hpp"
#include "ntx/device/row_operation.hpp"

namespace ntx::detail {

struct OutputNormSpec {
  std::string_view norm;
  float epsilon = 0;
  bool ends_layer = false;  ///< The whole residual is then multiplied by the layer's scale.
};

class OutputNorm {
 public:
  OutputNorm(Tensors& tensors, const OutputNormSpec& spec)
      : epsilon_{spec.epsilon}, weight_{tensors.norm(spec.norm, tensors.width())} {
    if (spec.ends_layer) scale_ = tensors.parameter("layer_output_scale", ".weight", {1});
  }

  Joining joining(const Pass& pass, const Activations& branch) const {
    return {pass.output, branch, pass.vector(weight_), epsilon_, pass.vector(scale_)};
  }

 private:
  float epsilon_;
  VectorId weight_;
  std::optional<VectorId> scale_;
};

template <std::derived_from<Block> Inner>
class NormedOutput final : public Block {
 public:
  template <class Spec>
  NormedOutput(Tensors& tensors, const Spec& inner, const OutputNormSpec& spec)
      : width_{tensors.width()}, inner_{tensors, inner}, norm_{tensors, spec} {}

  Scratch scratch(const DeviceInfo& device, const Capacity& capacity, std::uint32_t rows) const override {
    return inner_.scratch(device, capacity, rows).holding(rows, width_);
  }
  std::uint64_t state_bytes(const Capacity& capacity) const override { return inner_.state_bytes(capacity); }
  std::vector<StateArray> state_arrays(const Capacity& capacity) const override {
    return inner_.state_arrays(capacity);
  }
  std::uint64_t state_matrix_bytes() const override { return inner_.state_matrix_bytes(); }
  std::uint32_t launches() const override { return inner_.launches() + 1; }
  bool needs_only_residual() const override { return inner_.needs_only_residual(); }
  std::string gpu_obstacle() const override { return inner_.gpu_obstacle(); }

  void run(const Pass& pass, const BlockState& state) const override {
    Pass inner = pass;
    const Activations branch = inner.hold(width_);
    inner_.run(inner.writing(branch), state);
    pass.device.apply({norm_.joining(pass, branch)});
  }

 private:
  std::uint32_t width_;
  Inner inner_;
  OutputNorm norm_;
};

/// A dense FFN and experts read the same residual. Each result is normed, and so is their sum.
class ParallelFfnBlock final : public Block {
 public:
  ParallelFfnBlock(Tensors& tensors, const FfnSpec& dense, const ExpertsSpec& experts, const OutputNormSpec& spec)
      : width_{tensors.width()},
        dense_{tensors, dense},
        dense_norm_{tensors.norm("post_ffw_norm_1", width_)},
        experts_{tensors, experts},
        experts_norm_{tensors.norm("post_ffw_norm_2", width_)},
        norm_{tensors, spec} {}

  Scratch scratch(const DeviceInfo& device, const Capacity& capacity, std::uint32_t rows) const override {
    const Scratch either = dense_.scratch(device, capacity, rows).or_else(experts_.scratch(device, capacity, rows));
    return either.holding(rows, width_).holding(rows, width_);
  }

  std::uint32_t launches() const override { return dense_.launches() + experts_.launches() + 1; }

  void run(const Pass& pass, const BlockState& /*state*/) const override {
    Pass inner = pass;
    Joining joining = norm_.joining(pass, inner.hold(width_));
    joining.second = inner.hold(width_);
    joining.first_weight = pass.vector(dense_norm_);
    joining.second_weight = pass.vector(experts_norm_);
    dense_.run(inner.writing(joining.branch), {});
    experts_.run(inner.writing(joining.second), {});
    pass.device.apply({joining});
  }

 private:
  std::uint32_t width_;
  DenseFfnBlock dense_;
  VectorId dense_norm_;
  ExpertsBlock experts_;
  VectorId experts_norm_;
  OutputNorm norm_;
};

}  // namespace ntx::detail
