// The arithmetic of some experts that share their formats, in one device's memory.
#pragma once

#include <array>

#include "ntx/device/device.hpp"
#include "ntx/device/format_kernels.hpp"
#include "ntx/weights/experts/expert_set.hpp"

namespace ntx::detail {

/// For gate, up and down: null, or a row for each expert of the layer.
using ExpertBiases = std::array<const float*, 3>;

/// The arithmetic of a layer of experts, besides its weights.
struct MixtureSpec {
  Normalization input;
  Glu glu;
  float scale = 1;  ///< What the chosen experts' weights add up to.
  const float* expert_scales = nullptr;
  ExpertBiases biases{};
  // Copies, for the CPU's share.
  ExpertBiases host_biases{};
  const float* host_norm = nullptr;
  Activations shared{};  ///< As in a Mixing.
  Activations out;
  Store store = Store::add;
};

/// Each operand comes with its recipe. The rows are gathered: a row for each choice.
struct ExpertStep {
  ExpertStep(const ExpertShape& shape, const Expert& typical, const Grouping& grouping, const Normalization& gather,
             const Glu& glu, const ExpertBiases& biases, std::byte* operand, float* gate_up_rows,
             const Activations& results)
      : gate_up{gate_up_rows, results.rows, 2 * shape.hidden, 2 * shape.hidden},
        input{operand, results.rows, shape.width, Recipe::of(gather), grouping},
        expansion{
            {{.format = typical[0].format, .bias = biases[0], .out = gate_up.columns(0, shape.hidden), .slice = 0},
             {.format = typical[1].format,
              .bias = biases[1],
              .out = gate_up.columns(shape.hidden, shape.hidden),
              .slice = 1}}},
        hidden{operand, results.rows, shape.hidden, Recipe::of(Gating{expansion[0].out, expansion[1].out, glu}),
               grouping},
        contraction{
            .format = typical[down_slice].format, .bias = biases[down_slice], .out = results, .slice = down_slice},
        glu_{glu} {
    input.only_form = common_form(std::array{typical[0].format, typical[1].format});
    hidden.only_form = contraction.format->cuda.form;
  }

  /// As expand(), in one launch with the GLU if the device can. `hidden` then has no recipe. Only the groups of `only`
  /// are multiplied.
  void expand_lone(Device& device, const RowGroup* only, const std::uint32_t* matrix_rows = nullptr) {
    Operand own = input;
    own.grouping.groups = only;
    own.grouping.matrix_rows = matrix_rows;
    const Operand gated{hidden.storage, hidden.rows, hidden.width, {}, hidden.grouping};
    if (device.multiply_gated(own, expansion[0], expansion[1], glu_, gated)) {
      hidden = gated;
    } else {
      device.multiply(device.prepare(own), expansion);
    }
  }
  /// Whether expand_lone() has taken one launch.
  bool is_fused() const { return hidden.recipe.kind == Recipe::Kind::none; }
  /// What expand_lone() has left, with a row for each choice.
  Activations expanded() const { return is_fused() ? hidden.floats() : gate_up; }

  void expand(Device& device) const { device.multiply(device.prepare(input), expansion); }
  void contract(Device& device) const { device.multiply(device.prepare(hidden), {&contraction, 1}); }

  Activations gate_up;
  Operand input;
  std::array<Product, 2> expansion;
  Operand hidden;
  Product contraction;

 private:
  Glu glu_;
};

}  // namespace ntx::detail
