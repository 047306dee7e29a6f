// A mixture of experts (MoE): a router sends each row through a few of many feed-forward networks.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>

#include "ntx/blocks/dense_ffn.hpp"

namespace ntx::detail {

struct ExpertsSpec {
  std::uint32_t experts = 0;
  std::uint32_t used = 0;  ///< By a row.
  FfnSpec each;
  std::uint32_t shared_hidden = 0;  ///< Of an expert that every row goes through, behind a gate. 0 for none.
  bool biases = false;              ///< On the router, and on each expert's matrices.
  /// The router norms its input with weights of its own, and divides it by the root of the width. Each expert's result
  /// has a scale.
  bool scales = false;
};

class ExpertsBlock final : public Block {
 public:
  ExpertsBlock(Tensors& tensors, const ExpertsSpec& spec)
      : shape_{1, spec.experts, spec.used, tensors.width(), spec.each.hidden},
        each_{spec.each},
        norm_{tensors.input_norm(spec.each.norm, spec.each.epsilon)} {
    const std::uint32_t width = shape_.width;
    if (norm_.weight) tensors.for_cpu(*norm_.weight);
    Router router{.norm = norm_};
    if (spec.shared_hidden > 0) {
      const FfnSpec ffn{.hidden = spec.shared_hidden,
                        .glu = each_.glu,
                        .matrices = {"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"}};
      shared_.emplace(tensors, ffn, norm_);
      router.shared_gate = tensors.router("ffn_gate_inp_shexp", 1, false);
    }
    router.scores = tensors.router("ffn_gate_inp", spec.experts, spec.biases);
    if (spec.scales) {
      router.norm.weight = tensors.parameter("ffn_gate_inp", ".scale", {width});
      router.scores.scale = 1 / std::sqrt(static_cast<float>(width));
      scales_ = tensors.parameter("ffn_down_exps", ".scale", {spec.experts});
    }
    bank_ = tensors.expert_bank(router, spec.experts, spec.used, shape_.hidden);
    if (!spec.biases) return;
    biases_ = {tensors.expert_biases("ffn_gate_exps", shape_.hidden, spec.experts),
               tensors.expert_biases("ffn_up_exps", shape_.hidden, spec.experts),
               tensors.expert_biases("ffn_down_exps", width, spec.experts)};
  }

  Scratch scratch(const DeviceInfo& device, const Capacity& capacity, std::uint32_t rows) const override {
    const std::uint32_t gathered = std::min(most_wave_rows(shape_, capacity.batch), rows * shape_.used);
    const std::uint64_t logits = std::uint64_t{std::max(2 * rows, RouterWork::most_at_once)} * shape_.experts;
    const Scratch routed{std::max(device.operand_bytes(rows, shape_.width),
                                  device.operand_bytes(gathered, std::max(shape_.width, shape_.hidden))),
                         std::max(logits, 2 * std::uint64_t{gathered} * shape_.hidden)};
    if (!shared_) return routed;
    Scratch shared = shared_->scratch(device, capacity, rows).holding(rows, shape_.width + 1);
    const Scratch few = shared_->scratch(device, capacity, std::min(rows, Routing::few_rows));
    shared.scratch_bytes = results_offset(few) + few.result_floats * sizeof(float);
    return routed.or_else(shared);
  }

  /// A shared expert's run beside the others.
  std::uint32_t launches() const override { return 4; }

  void run(const Pass& pass, const BlockState& /*state*/) const override {
    Mixture& experts = pass.weights.experts();
    Pass inner = pass;
    const MixtureSpec spec = arithmetic(pass, shared_ ? inner.hold(shape_.width + 1) : Activations{});
    const std::uint32_t guesses = pass.every_layer ? experts.layers_guessed(bank_) : 0;
    const Activations logits = pass.results((1 + guesses) * pass.rows(), shape_.experts);
    const Routing routing = experts.routing(bank_, logits, spec);
    const Pass for_shared = inner.writing(spec.shared.columns(0, shape_.width));
    // Outside a recording, the host's calls for that would take longer than it saves.
    if (shared_ && experts.is_recording()) {
      const DenseFfnBlock& shared = *shared_;
      std::optional<ExpandedExperts> pending;
      pass.device.beside([&] { shared.run(in_own_memory(shared, for_shared), {}); },
                         [&] {
                           route(pass, routing, spec);
                           pending.emplace(experts.expand(bank_, routing, spec));
                         },
                         Aside::has_own_part);
      if (pending) experts.contract(*pending);
      return;
    }
    route(pass, routing, spec);
    experts.add(bank_, routing, spec, [&] {
      if (shared_) shared_->run(for_shared, {});
    });
  }

 private:
  /// A layer changes the residual little, so the next routers already give nearly their final answers. Those guesses go
  /// into the logits' extra rows, if they have any.
  void route(const Pass& pass, const Routing& routing, const MixtureSpec& spec) const {
    const auto step = [&](const Router& router, Routing own, std::uint32_t first_row) -> RouterStep {
      own.logits = routing.logits.of_rows(first_row, pass.rows());
      return {pass.normed(router.norm), pass.into(own.logits, router.scores), {}, own};
    };
    const Router& router = pass.model.routers[bank_];
    std::array<RouterStep, RouterWork::most_at_once> steps{step(router, routing, 0)};
    if (router.shared_gate) steps[0].gate = pass.into(spec.shared.columns(shape_.width, 1), *router.shared_gate);
    const std::uint32_t count = routing.logits.rows / pass.rows();
    for (std::uint32_t lead = 1; lead < count; ++lead) {
      const Routing guess = pass.weights.experts().guessing(bank_ + lead, lead, pass.rows());
      steps.at(lead) = step(pass.model.routers[bank_ + lead], guess, lead * pass.rows());
    }
    pass.weights.matrices().multiply_routed(std::span{steps}.first(count));
  }

  /// The shared expert of a few rows has memory of its own, so that it can run beside the others: its operand, and then
  /// its results.
  static std::uint64_t results_offset(const Scratch& own) { return round_up(own.operand_bytes, segment_alignment); }

  static Pass in_own_memory(const DenseFfnBlock& shared, Pass pass) {
    const Scratch own = shared.scratch(pass.device.info(), pass.capacity, pass.rows());
    pass.operand_storage = pass.scratch;
    pass.result_storage = reinterpret_cast<float*>(pass.scratch + results_offset(own));
    return pass;
  }

  MixtureSpec arithmetic(const Pass& pass, const Activations& shared) const {
    MixtureSpec spec{.input = pass.normed(norm_).recipe.normalization,
                     .glu = each_.glu,
                     .scale = each_.output_scale,
                     .expert_scales = pass.vector(scales_),
                     .host_norm = pass.host_vector(norm_.weight),
                     .shared = shared,
                     .out = pass.output,
                     .store = pass.store};
    for (std::size_t slice = 0; slice < biases_.size(); ++slice) {
      spec.biases[slice] = pass.vector(biases_[slice]);
      spec.host_biases[slice] = pass.host_vector(biases_[slice]);
    }
    return spec;
  }

  ExpertShape shape_;
  FfnSpec each_;
  Norm norm_;
  std::optional<DenseFfnBlock> shared_;
  std::optional<VectorId> scales_;
  std::array<std::optional<VectorId>, 3> biases_;
  std::uint32_t bank_ = 0;
};

}  // namespace ntx::detail
