// A model as the forward pass needs it: sizes, and tensors by role.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ntx/device/operations.hpp"
#include "ntx/model/rope.hpp"
#include "ntx/stream/segment.hpp"

namespace ntx {

struct ModelShape {
  std::string architecture;
  std::string name;  ///< As the file gives it; may be empty.
  std::uint32_t layers = 0;
  std::uint32_t width = 0;
  std::uint32_t ffn_width = 0;     ///< In a mixture, that of one expert.
  std::uint32_t experts = 0;       ///< In each layer. 0 unless the model is a mixture of experts.
  std::uint32_t experts_used = 0;  ///< By each token in each layer.
  std::uint32_t heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;
  std::uint32_t vocabulary = 0;
  std::uint32_t trained_context = 0;

  std::uint32_t query_width() const { return heads * head_size; }
  std::uint32_t kv_width() const { return kv_heads * head_size; }
};

namespace detail {

/// An index into the model's vectors: norms and biases, which are always resident, as floats.
using VectorId = std::uint32_t;

struct Linear {
  MatrixId matrix = 0;
  std::optional<VectorId> bias;
};

struct Layer {
  VectorId attention_norm = 0;
  Linear query, key, value, attention_out;
  std::optional<VectorId> query_norm, key_norm;  ///< Of each head, before it is rotated. Both or neither.
  VectorId ffn_norm = 0;
  Linear gate, up, down;  ///< Unless it has experts.
  MatrixId router = 0;    ///< If it has experts.
  std::vector<Expert> experts;

  /// Its matrices are consecutive, from the query's on.
  MatrixId last_matrix() const { return experts.empty() ? down.matrix : router; }
};

struct Description {
  ModelShape shape;
  float norm_epsilon = 0;
  std::uint32_t attention_window = 0;  ///< 0 for none. Attention is always full, so no context may be longer.
  RopePairing pairing = RopePairing::adjacent;
  std::uint32_t rotated_pairs = 0;
  double rope_base = 0;
  RopeScaling rope_scaling;
  std::optional<Weight> rope_divisors;  ///< One for each pair.

  /// In the order of use, which ends with the output matrix; then the embedding table, unless that is the same.
  /// Experts are not among them.
  std::vector<Weight> matrices;
  std::vector<Weight> vectors;
  std::vector<Layer> layers;
  VectorId output_norm = 0;
  MatrixId output = 0;
  MatrixId embedding = 0;

  // Empty unless the model drafts for itself.
  std::vector<std::uint32_t> draft_order;  ///< The layers, the most important first.
  std::vector<float> mean_changes;         ///< [layer][width]: what each adds to the residual on average.

  MatrixId used_matrices() const { return output + 1; }
  std::set<const FormatKernels*> formats_in_use() const {
    std::set<const FormatKernels*> formats;
    for (const Weight& matrix : matrices) formats.insert(matrix.format);
    for (const Layer& layer : layers) {
      for (const auto& [gate, up, down] : layer.experts) formats.insert({gate.format, up.format, down.format});
    }
    return formats;
  }
  AttentionShape attention(std::uint32_t cells, CacheType cache_type) const {
    return {shape.heads, shape.kv_heads, shape.head_size, rotated_pairs, pairing, cells, cache_type};
  }
};

}  // namespace detail
}  // namespace ntx
