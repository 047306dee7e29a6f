// A gated feed-forward network.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "ntx/blocks/block.hpp"

namespace ntx::detail {

struct FfnSpec {
  std::uint32_t hidden = 0;
  float epsilon = 0;
  Glu glu;
  float output_scale = 1;
  std::string_view norm = "ffn_norm";
  std::array<std::string_view, 3> matrices{"ffn_gate", "ffn_up", "ffn_down"};
};

class DenseFfnBlock final : public Block {
 public:
  DenseFfnBlock(Tensors& tensors, const FfnSpec& spec)
      : DenseFfnBlock{tensors, spec, tensors.input_norm(spec.norm, spec.epsilon)} {}
  /// For one that shares another block's norm.
  DenseFfnBlock(Tensors& tensors, const FfnSpec& spec, const Norm& norm)
      : spec_{spec},
        width_{tensors.width()},
        norm_{norm},
        gate_{tensors.linear({spec.matrices[0], width_, spec.hidden})},
        up_{tensors.linear({spec.matrices[1], width_, spec.hidden})},
        down_{tensors.linear(
            {.part = spec.matrices[2], .columns = spec.hidden, .rows = width_, .scale = spec.output_scale})} {}

  Scratch scratch(const DeviceInfo& device, const Capacity& /*capacity*/, std::uint32_t rows) const override {
    return {device.operand_bytes(rows, std::max(width_, spec_.hidden)), std::uint64_t{rows} * 2 * spec_.hidden};
  }

  std::uint32_t launches() const override { return 2; }
  bool needs_only_residual() const override { return true; }

  void run(const Pass& pass, const BlockState& /*state*/) const override {
    const std::uint32_t hidden = spec_.hidden;
    const Activations both = pass.results(pass.rows(), 2 * hidden);
    Matrices& matrices = pass.weights.matrices();
    const Operand gated = matrices.multiply_gated(pass.normed(norm_), pass.into(both.columns(0, hidden), gate_),
                                                  pass.into(both.columns(hidden, hidden), up_), spec_.glu);
    matrices.multiply(gated, std::array{pass.into_output(down_)});
  }

 private:
  FfnSpec spec_;
  std::uint32_t width_;
  Norm norm_;
  Linear gate_, up_, down_;
};

}  // namespace ntx::detail
