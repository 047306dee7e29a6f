// A model as a list of blocks, and the tensors that they have declared.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ntx/blocks/ngram_table.hpp"
#include "ntx/blocks/rope.hpp"
#include "ntx/memory/state_kinds.hpp"
#include "ntx/plan/model_shape.hpp"
#include "ntx/weights/experts/expert_set.hpp"

namespace ntx::detail {

class Block;

/// An index into the model's vectors: norms, biases and other small tensors, which are always resident, as floats.
using VectorId = std::uint32_t;

struct Vector {
  std::uint64_t size = 0;
  std::optional<Weight> weight;  ///< Without one, it is all ones.
  bool for_cpu = false;          ///< The CPU needs a copy, if it has a share of a GPU's work.
};

/// An RMS norm.
struct Norm {
  std::optional<VectorId> weight;  ///< Without one, there is no norm.
  float epsilon = 0;
};

/// (matrix · x + bias) * scale
struct Linear {
  MatrixId matrix = 0;
  std::optional<VectorId> bias;
  float scale = 1;
};

/// Chooses from one bank of experts.
struct Router {
  std::uint32_t layer = 0;
  Norm norm;
  Linear scores;
  std::optional<Linear> shared_gate;
};

struct RopeTable {
  RopeSpec spec;
  std::uint32_t pairs_before = 0;  ///< Those of the model's earlier tables.
  std::optional<Weight> divisors;  ///< One for each pair.
};

/// The unit that is skipped, measured or drafted with.
struct Layer {
  std::vector<std::shared_ptr<const Block>> blocks;
  MatrixId first_matrix = 0;
  MatrixId end_matrix = 0;
};

/// How an MTP block makes its residual from a token's embedding and the model's hidden state before it.
struct MtpInput {
  VectorId embedding_norm = 0;
  VectorId hidden_norm = 0;
  float epsilon = 0;
  Linear matrix;
};

struct Description {
  ModelShape shape;
  /// A sliding window that the file names, but that its architecture does not apply. No context may be longer.
  std::uint32_t ignored_window = 0;
  std::uint32_t streams = 1;  ///< Of the residual. Each starts as the embedding.
  StateKinds kinds;
  std::vector<std::string> warnings;

  /// In the order of use, which ends with the output matrix; then the embedding table, unless that is the same.
  /// Experts are not among them.
  std::vector<Weight> matrices;
  std::vector<Vector> vectors;
  ExpertSet experts;
  std::vector<Router> routers;  ///< By bank.
  std::vector<RopeTable> ropes;
  NgramTable ngrams;  ///< It has no heads if the model has none.

  MatrixId embedding = 0;
  float embedding_scale = 1;
  std::vector<Layer> layers;
  std::shared_ptr<const Block> closing;  ///< Runs after the last layer, and keeps no state. May be null.
  Norm output_norm;
  Linear output;
  float logit_cap = 0;  ///< 0 for none.

  /// This is an MTP block: one layer, which uses the embedding table and the output matrix of its model. Its own
  /// `embedding` and `output` only name its last matrix.
  bool is_mtp = false;
  MtpInput mtp_input;

  // Empty unless the model drafts for itself.
  std::vector<std::uint32_t> draft_order;  ///< The layers, the most important first.
  std::vector<float> mean_changes;         ///< [layer][width]: what each adds to the residual on average.

  template <class Visit>
  void for_each_block(const Visit& visit) const {
    for (const Layer& layer : layers) {
      for (const auto& block : layer.blocks) visit(*block);
    }
    if (closing) visit(*closing);
  }

  bool has_ngrams() const { return !ngrams.hash.heads.empty(); }
  MatrixId used_matrices() const { return output.matrix + 1; }
  std::uint32_t rotated_pairs() const {
    return ropes.empty() ? 0 : ropes.back().pairs_before + ropes.back().spec.pairs;
  }
  std::set<const FormatKernels*> formats_in_use() const {
    std::set<const FormatKernels*> formats;
    for (const Weight& matrix : matrices) formats.insert(matrix.format);
    for (const auto& [gate, up, down] : experts.all) formats.insert({gate.format, up.format, down.format});
    if (ngrams.weight.format != nullptr) formats.insert(ngrams.weight.format);
    return formats;
  }
};

}  // namespace ntx::detail
