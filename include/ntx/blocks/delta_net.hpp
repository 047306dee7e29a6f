// A gated delta net, in attention's place: its memory of a sequence does not grow.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "ntx/blocks/block.hpp"
#include "ntx/device/delta_net.hpp"

namespace ntx::detail {

struct DeltaNetSpec {
  DeltaShape shape;
  float epsilon = 0;
  std::string_view norm = "attn_norm";
  bool silu_gate = true;  ///< Or else a sigmoid.
};

class DeltaNetBlock final : public Block {
 public:
  DeltaNetBlock(Tensors& tensors, const DeltaNetSpec& spec)
      : spec_{spec}, width_{tensors.width()}, norm_{tensors.input_norm(spec.norm, spec.epsilon)} {
    const DeltaShape& shape = spec.shape;
    const std::array<MatrixSpec, 4> inputs{{{"attn_qkv", width_, shape.channels()},
                                            {"attn_gate", width_, shape.value_width()},
                                            {"ssm_beta", width_, shape.value_heads},
                                            {"ssm_alpha", width_, shape.value_heads}}};
    tensors.allow_joined("attn_qkv_gate", std::span{inputs}.first(2));
    tensors.allow_joined("ssm_beta_alpha", std::span{inputs}.last(2));
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs_[i] = tensors.linear(inputs[i]);
    taps_ = tensors.parameter("ssm_conv1d", ".weight", {Convolution::taps, shape.channels()});
    alpha_bias_ = tensors.parameter("ssm_dt", ".bias", {shape.value_heads});
    rates_ = tensors.parameter("ssm_a", "", {shape.value_heads});
    head_norm_ = tensors.norm("ssm_norm", shape.size);
    output_ = tensors.linear({"ssm_out", shape.value_width(), width_});
    tensors.kinds().recurrent = true;
  }

  Scratch scratch(const DeviceInfo& device, const Capacity& capacity, std::uint32_t rows) const override {
    const DeltaShape& shape = spec_.shape;
    const std::uint64_t records =
        device.kernels == KernelFamily::cuda ? Recurrence::most_steps(capacity.batch) * shape.value_heads : 0;
    return {device.operand_bytes(rows, std::max(width_, shape.value_width())), std::uint64_t{rows} * projected_width(),
            (std::uint64_t{rows} * shape.channels() + records * DeltaNet::record_floats) * sizeof(float)};
  }

  std::uint64_t state_bytes(const Capacity& capacity) const override {
    return logs_offset(capacity) + sizeof(float) * capacity.logs * spec_.shape.value_heads * spec_.shape.log_floats();
  }
  std::vector<StateArray> state_arrays(const Capacity& /*capacity*/) const override {
    return {{StateArray::By::slot, 0, history_bytes()}};
  }
  std::uint64_t state_matrix_bytes() const override { return spec_.shape.state_floats() * sizeof(float); }

  std::string gpu_obstacle() const override {
    const std::uint32_t size = spec_.shape.size;
    return size == DeltaShape::gpu_size ? "" : concat("its kernels do not take delta-net heads of ", size);
  }

  void run(const Pass& pass, const BlockState& state) const override {
    const DeltaShape& shape = spec_.shape;
    const std::uint32_t channels = shape.channels();
    const Activations all = pass.results(pass.rows(), projected_width());
    const Activations qkv = all.columns(0, channels);
    const Activations gates = all.columns(channels, shape.value_width());
    const Activations betas = all.columns(channels + gates.width, shape.value_heads);
    const Activations alphas = all.columns(channels + gates.width + betas.width, shape.value_heads);
    Matrices& matrices = pass.weights.matrices();
    matrices.multiply(pass.normed(norm_), std::array{pass.into(qkv, inputs_[0]), pass.into(gates, inputs_[1]),
                                                     pass.into(betas, inputs_[2]), pass.into(alphas, inputs_[3])});

    const Activations mixed{reinterpret_cast<float*>(pass.scratch), pass.rows(), channels, channels};
    const Operand results = pass.operand_of_heads(shape.value_heads, shape.size, output_);
    pass.device.run_delta_net({.shape = shape,
                               .convolution = {.recurrence = pass.inputs.recurrence,
                                               .in = qkv,
                                               .weights = pass.vector(taps_),
                                               .histories = reinterpret_cast<float*>(state.own),
                                               .out = mixed},
                               .gates = gates,
                               .betas = betas,
                               .alphas = alphas,
                               .alpha_bias = pass.vector(alpha_bias_),
                               .rates = pass.vector(rates_),
                               .norm_weight = pass.vector(head_norm_),
                               .epsilon = spec_.epsilon,
                               .silu_gate = spec_.silu_gate,
                               .states = reinterpret_cast<float*>(state.matrices),
                               .slot_stride = state.slot_stride / sizeof(float),
                               .records = mixed.row(mixed.rows),
                               .slots = pass.capacity.slots,
                               .logs = reinterpret_cast<float*>(state.own + logs_offset(pass.capacity))},
                              results);
    matrices.multiply(results, std::array{pass.into_output(output_)});
  }

 private:
  std::uint64_t history_bytes() const { return sizeof(float) * Convolution::ring_length(1) * spec_.shape.channels(); }
  std::uint64_t logs_offset(const Capacity& capacity) const { return capacity.slots_and_logs() * history_bytes(); }
  std::uint32_t projected_width() const {
    const DeltaShape& shape = spec_.shape;
    return round_up(shape.channels() + shape.value_width() + 2 * shape.value_heads, Operand::group);
  }

  DeltaNetSpec spec_;
  std::uint32_t width_;
  Norm norm_;
  std::array<Linear, 4> inputs_;
  Linear output_;
  VectorId taps_ = 0, alpha_bias_ = 0, rates_ = 0, head_norm_ = 0;
};

}  // namespace ntx::detail
