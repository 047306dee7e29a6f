// Leaving layers out, which changes a model's results.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ntx/model/description.hpp"

namespace ntx {

/// Lossy. Give one of the two.
struct LayerSkip {
  std::uint32_t count = 0;          ///< That many layers, chosen by measurement.
  std::optional<double> threshold;  ///< Every layer whose input and output have a greater cosine similarity.

  bool enabled() const { return count > 0 || threshold; }
};

/// The model without its skipped layers beside the whole one, on text that did not choose them.
struct SkipCost {
  double whole_perplexity = 0;
  double perplexity = 0;
  double kl_divergence = 0;  ///< In nats a token, from the whole model's distribution.
  double top1_agreement = 0;
  std::size_t tokens = 0;
};

/// Layers are numbered as in the file.
struct SkippedLayers {
  std::vector<std::uint32_t> layers;  ///< Ascending.
  std::vector<double> similarities;   ///< Of every layer. Empty if they were not measured.
  std::optional<SkipCost> cost;
};

namespace detail {

/// A model that never had those layers, so that they take no memory and are never read. `skipped` ascends.
inline Description without_layers(const Description& whole, std::span<const std::uint32_t> skipped) {
  Description model = whole;
  model.matrices.clear();
  model.vectors.clear();
  model.layers.clear();
  const auto take_vector = [&](VectorId& id) {
    model.vectors.push_back(whole.vectors[id]);
    id = static_cast<VectorId>(model.vectors.size() - 1);
  };
  const auto take_matrix = [&](MatrixId& id) {
    model.matrices.push_back(whole.matrices[id]);
    id = static_cast<MatrixId>(model.matrices.size() - 1);
  };
  const auto take_linear = [&](Linear& linear) {
    take_matrix(linear.matrix);
    if (linear.bias) take_vector(*linear.bias);
  };
  for (std::uint32_t index = 0; index < whole.layers.size(); ++index) {
    if (std::ranges::binary_search(skipped, index)) continue;
    Layer& layer = model.layers.emplace_back(whole.layers[index]);
    take_vector(layer.attention_norm);
    take_vector(layer.ffn_norm);
    if (layer.query_norm) take_vector(*layer.query_norm);
    if (layer.key_norm) take_vector(*layer.key_norm);
    for (Linear* linear : {&layer.query, &layer.key, &layer.value, &layer.attention_out}) take_linear(*linear);
    if (layer.experts.empty()) {
      for (Linear* linear : {&layer.gate, &layer.up, &layer.down}) take_linear(*linear);
    } else {
      take_matrix(layer.router);
    }
  }
  model.shape.layers = static_cast<std::uint32_t>(model.layers.size());
  take_vector(model.output_norm);
  take_matrix(model.output);
  if (whole.embedding == whole.output) {
    model.embedding = model.output;
  } else {
    take_matrix(model.embedding);
  }
  return model;
}

}  // namespace detail
}  // namespace ntx
