// The speeds of prefill and of a batch, whose passes have many rows, so that arithmetic counts beside the bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "ntx/gguf/header.hpp"
#include "ntx/plan/placement.hpp"
#include "plan/hardware.hpp"

namespace ntx::tool {

/// What the matrices of a model's layers hold.
struct LayerWeights {
  double shared = 0;  ///< The number that every token goes through.
  double experts = 0;
  double halves = 0;  ///< Those of both that are F16 or BF16.
  double bytes = 0;

  static LayerWeights of(const gguf::Header& header) {
    LayerWeights weights;
    for (const gguf::TensorInfo& tensor : header.tensors) {
      if (!tensor.name.starts_with("blk.") || tensor.rows() == 1) continue;
      // Early Mixtral files have a tensor for each expert, such as blk.0.ffn_up.3.weight.
      const bool is_expert =
          tensor.name.find("_exps.") != std::string::npos || std::ranges::count(tensor.name, '.') == 4;
      const auto count = static_cast<double>(tensor.rows() * tensor.columns());
      (is_expert ? weights.experts : weights.shared) += count;
      if (tensor.layout.name == "F16" || tensor.layout.name == "BF16") weights.halves += count;
      weights.bytes += static_cast<double>(tensor.bytes());
    }
    return weights;
  }

  double bits_each() const { return 8 * bytes / (shared + experts); }
};

class PassForecast {
 public:
  PassForecast(const Placement& placement, const LayerWeights& weights, const GpuArithmetic& gpu)
      : placement_{placement}, weights_{weights}, gpu_{gpu} {}

  /// Tokens a second, for a prompt that fills the batch.
  double prefill() const { return placement_.batch / seconds(placement_.batch, 1); }
  /// Tokens a second over all of them.
  double batch(std::uint32_t requests) const { return requests / seconds(requests, requests); }

 private:
  double seconds(std::uint32_t rows, std::uint32_t rows_with_logits) const {
    const double moving = pass_time(placement_, placement_.speeds, rows).seconds;
    if (placement_.nearest != tier::Tier::vram) return moving;  // The CPU's cost for each row is among its speeds.
    // The GPU multiplies what has arrived while more is on its way.
    constexpr double unbounded = 1e30;
    const tier::Speeds only_gpu = tier::complete({placement_.speeds.gpu, unbounded, unbounded, unbounded}, {});
    return std::max(moving, pass_time(placement_, only_gpu, rows).seconds + arithmetic_seconds(rows, rows_with_logits) +
                                host_seconds(rows));
  }

  // These are fitted to an H200.
  static constexpr double expert_cost = 1.33;      // Against a dense matrix.
  static constexpr double idle_rows = 22;          // In the tensor cores' tiles, for each expert that is used.
  static constexpr double row_operations = 1.9e7;  // What a row costs a kernel, besides any matmul.
  static constexpr double expert_seconds = 1.4e-6;

  double used() const {
    const ModelShape& model = placement_.model;
    return model.experts > 0 ? static_cast<double>(model.experts_used) / model.experts : 0;
  }

  /// The host sorts the rows by expert.
  double host_seconds(double rows) const {
    return tier::part_reached(used(), rows) * placement_.model.experts * placement_.model.layers * expert_seconds;
  }

  double arithmetic_seconds(double rows, double rows_with_logits) const {
    const ModelShape& model = placement_.model;
    const double kept = model.layers / static_cast<double>(model.layers + placement_.skipped.layers.size());
    const double rows_an_expert = expert_cost * rows * used() + idle_rows * tier::part_reached(used(), rows);
    const double matmuls = 2 * kept * (rows * weights_.shared + rows_an_expert * weights_.experts) +
                           2 * rows_with_logits * model.width * model.vocabulary;
    const double in_half = matmuls * weights_.halves / (weights_.shared + weights_.experts);
    return in_half / gpu_.half + (matmuls - in_half + rows * placement_.launches * row_operations) / gpu_.quantised;
  }

  const Placement& placement_;
  LayerWeights weights_;
  GpuArithmetic gpu_;
};

}  // namespace ntx::tool
