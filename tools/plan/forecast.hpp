// The speeds of prefill and of a batch, whose passes have many rows, so that arithmetic counts beside the bytes.
#pragma once

#include <algorithm>
#include <cctype>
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
    return std::max(moving, moving_seconds(only_gpu, rows) + operations(rows, rows_with_logits) / gpu_operations_);
  }

  double moving_seconds(tier::Speeds speeds, std::uint32_t rows) const {
    speeds.disk *= placement_.drives_at_work;
    const auto time = [&](const tier::Plan& plan, const std::vector<tier::Tensor>& tensors, std::uint64_t resident) {
      return tier::PassCost{plan, tensors, placement_.nearest, speeds, resident}
          .time(placement_.cpu_share(rows), rows)
          .seconds;
    };
    const double planned = time(placement_.plan, placement_.tensors, placement_.resident_bytes);
    const tier::Bytes& streamed = placement_.streamed_bytes;
    if (streamed.total() == 0) return planned;
    return planned + time({{{0, 0, 1, tier::Tier::ram}, {1, 0, 1, tier::Tier::disk}}},
                          {{.rows = 1, .row_bytes = streamed.ram}, {.rows = 1, .row_bytes = streamed.disk}}, 0);
  }

  /// Against a dense matrix. The fewer rows an expert gets, the emptier the tensor cores' tiles are. Fitted to an H200.
  static double expert_cost(double rows_each) {
    constexpr double idle_rows = 56;
    return rows_each == 0 ? 0 : std::clamp(1 + idle_rows / rows_each, 2.0, 7.0);
  }

  double operations(double rows, double rows_with_logits) const {
    const ModelShape& model = placement_.model;
    const double used = model.experts > 0 ? static_cast<double>(model.experts_used) / model.experts : 0;
    const double kept = model.layers / static_cast<double>(model.layers + placement_.skipped.layers.size());
    return 2 * (rows * kept * (weights_.shared + expert_cost(rows * used) * used * weights_.experts) +
                rows_with_logits * model.width * model.vocabulary);
  }

  const Placement& placement_;
  LayerWeights weights_;
  double gpu_operations_;
};

}  // namespace ntx::tool
