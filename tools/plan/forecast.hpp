// The speeds of prefill and of a batch, whose passes have many rows, so that arithmetic counts beside the bytes.
#pragma once

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdint>
#include <vector>

#include "ntx/gguf/header.hpp"
#include "ntx/plan/placement.hpp"

namespace ntx::tool {

/// What the matrices of a model's layers hold.
struct LayerWeights {
  double shared = 0;  ///< The number that every token goes through.
  double experts = 0;
  double bytes = 0;

  static LayerWeights of(const gguf::Header& header) {
    LayerWeights weights;
    for (const gguf::TensorInfo& tensor : header.tensors) {
      if (!tensor.name.starts_with("blk.") || tensor.rows() == 1) continue;
      // Early Mixtral files have a tensor for each expert, such as blk.0.ffn_up.3.weight.
      const bool is_expert =
          tensor.name.find("_exps.") != std::string::npos || std::ranges::count(tensor.name, '.') == 4;
      (is_expert ? weights.experts : weights.shared) += static_cast<double>(tensor.rows() * tensor.columns());
      weights.bytes += static_cast<double>(tensor.bytes());
    }
    return weights;
  }

  double bits_each() const { return 8 * bytes / (shared + experts); }
};

class PassForecast {
 public:
  PassForecast(const Placement& placement, const LayerWeights& weights, double gpu_operations)
      : placement_{placement}, weights_{weights}, gpu_operations_{gpu_operations} {}

  /// Tokens a second, for a prompt that fills the batch.
  double prefill() const { return placement_.batch / seconds(placement_.batch, 1); }
  /// Tokens a second over all of them.
  double batch(std::uint32_t requests) const { return requests / seconds(requests, requests); }

 private:
  double seconds(std::uint32_t rows, std::uint32_t rows_with_logits) const {
    const double moving = moving_seconds(placement_.speeds, rows);
    if (placement_.nearest != tier::Tier::vram) return moving;  // The CPU's cost for each row is among its speeds.
    // The GPU multiplies what has arrived while more is on its way.
    constexpr double unbounded = 1e30;
    const tier::Speeds only_gpu = tier::complete({placement_.speeds.gpu, unbounded, unbounded, unbounded}, {});
    return std::max(moving, moving_seconds(only_gpu, rows) + operations(rows, rows_with_logits) / gpu_operations_ +
                                host_seconds(rows));
  }

  double moving_seconds(tier::Speeds speeds, std::uint32_t rows) const {
    speeds.disk *= placement_.drives_at_work;
    const auto time = [&](const tier::Plan& plan, const std::vector<tier::Tensor>& tensors, std::uint64_t resident,
                          std::uint32_t launches) {
      return tier::PassCost{plan, tensors, placement_.nearest, speeds, resident, launches}
          .time(placement_.cpu_share(rows), rows)
          .seconds;
    };
    const double planned = time(placement_.plan, placement_.tensors, placement_.resident_bytes, placement_.launches);
    const tier::Bytes& streamed = placement_.streamed_bytes;
    if (streamed.total() == 0) return planned;
    return planned + time({{{0, 0, 1, tier::Tier::ram}, {1, 0, 1, tier::Tier::disk}}},
                          {{.rows = 1, .row_bytes = streamed.ram}, {.rows = 1, .row_bytes = streamed.disk}}, 0, 0);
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
  /// The part of the experts that any of the rows goes through.
  double reached(double rows) const { return 1 - std::pow(1 - used(), rows); }

  /// The host sorts the rows by expert.
  double host_seconds(double rows) const {
    return reached(rows) * placement_.model.experts * placement_.model.layers * expert_seconds;
  }

  double operations(double rows, double rows_with_logits) const {
    const ModelShape& model = placement_.model;
    const double kept = model.layers / static_cast<double>(model.layers + placement_.skipped.layers.size());
    const double rows_an_expert = expert_cost * rows * used() + idle_rows * reached(rows);
    return 2 * kept * (rows * weights_.shared + rows_an_expert * weights_.experts) +
           2 * rows_with_logits * model.width * model.vocabulary + rows * placement_.launches * row_operations;
  }

  const Placement& placement_;
  LayerWeights weights_;
  double gpu_operations_;
};

}  // namespace ntx::tool
