// Grouped-query attention over a KV cache: all of it, a sliding window, or the blocks that an indexer chooses.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ntx/blocks/indexer.hpp"
#include "ntx/device/cuda/sizes.hpp"

namespace ntx::detail {

struct AttentionSpec {
  std::uint32_t heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;
  float epsilon = 0;
  float score_scale = 0;
  std::uint32_t rope = 0;  ///< An index into the model's tables.
  bool rotates = true;
  bool head_norms = false;  ///< On each head of Q and K, before it is rotated.
  bool value_norm = false;  ///< Likewise on V, without weights.
  bool usual_qkv_biases = false;
  bool required_biases = false;  ///< On all four matrices.
  float output_scale = 1;
  std::string_view norm = "attn_norm";
  std::uint32_t window = 0;  ///< A row sees so many tokens, itself included. 0 for all. A model has only one size.
  bool sinks = false;
  bool gates = false;            ///< Q also gives each head a gate for its result.
  bool optional_values = false;  ///< Without a matrix of their own, the keys' serves.
  std::optional<IndexerSpec> indexer;
};

class AttentionBlock final : public Block {
 public:
  AttentionBlock(Tensors& tensors, const AttentionSpec& spec)
      : spec_{spec},
        width_{tensors.width()},
        rope_{tensors.rope(spec.rope)},
        norm_{tensors.input_norm(spec.norm, spec.epsilon)} {
    const bool neighbours = rope_.spec.pairing == RopePairing::adjacent;
    const Bias output_bias = spec.required_biases ? Bias::required : Bias::possible;
    const Bias bias = spec.usual_qkv_biases ? Bias::usual : output_bias;
    const std::array<MatrixSpec, 3> qkv{{{"attn_q", width_, projected_query_width(), bias, neighbours},
                                         {"attn_k", width_, kv_width(), bias, neighbours},
                                         {"attn_v", width_, kv_width(), bias}}};
    tensors.allow_joined("attn_qkv", qkv);
    query_ = tensors.linear(qkv[0]);
    key_ = tensors.linear(qkv[1]);
    if (!spec.optional_values || tensors.has(qkv[2])) value_ = tensors.linear(qkv[2]);
    if (spec.head_norms) {
      query_norm_ = tensors.norm("attn_q_norm", spec.head_size);
      key_norm_ = tensors.norm("attn_k_norm", spec.head_size);
    }
    if (spec.sinks) sinks_ = tensors.parameter("attn_sinks", ".weight", {spec.heads});
    if (spec.indexer) indexer_.emplace(tensors, *spec.indexer, spec.epsilon);
    output_ = tensors.linear({"attn_output", query_width(), width_, output_bias, false, spec.output_scale});
    if (spec.window > 0) tensors.kinds().window = spec.window;
  }

  Scratch scratch(const DeviceInfo& device, const Capacity& capacity, std::uint32_t rows) const override {
    return {device.operand_bytes(rows, std::max(width_, query_width())), std::uint64_t{rows} * projected_width(),
            device.attention_scratch_bytes(shape(capacity), rows),
            indexer_ ? indexer_->held_floats(capacity, rows) : 0};
  }

  std::uint64_t state_bytes(const Capacity& capacity) const override {
    if (capacity.cache_type == CacheType::q8_0 && spec_.head_size % Operand::group != 0) {
      throw UsageError{
          concat("a Q8_0 KV cache needs heads of a multiple of 32, and this model's are ", spec_.head_size)};
    }
    return 2 * plane_bytes(capacity) + (indexer_ ? capacity.context * indexer_->key_bytes() : 0);
  }

  std::vector<StateArray> state_arrays(const Capacity& capacity) const override {
    const AttentionShape own = shape(capacity);
    const StateArray::By by = spec_.window > 0 ? StateArray::By::window_cell : StateArray::By::cell;
    const bool halves = capacity.cache_type == CacheType::f16;
    const auto scale_bytes = [](std::uint64_t numbers) { return numbers / Operand::group * sizeof(Half); };
    std::vector<StateArray> arrays;
    for (std::uint32_t index = 0; index < 2 * own.kv_heads; ++index) {
      const std::uint64_t plane = index / own.kv_heads * plane_bytes(capacity);
      const std::uint64_t first = own.cache_index(index % own.kv_heads, 0);
      const std::uint64_t bytes = halves ? sizeof(Half) : 1;
      arrays.push_back({by, plane + first * bytes, own.head_size * bytes});
      if (!halves)
        arrays.push_back(
            {by, plane + own.cache_index(own.kv_heads, 0) + scale_bytes(first), scale_bytes(own.head_size)});
    }
    if (indexer_) arrays.push_back({StateArray::By::cell, 2 * plane_bytes(capacity), indexer_->key_bytes()});
    return arrays;
  }

  std::string gpu_obstacle() const override {
    return cuda::takes_heads_of(spec_.head_size) ? "" : concat("its kernels do not take heads of ", spec_.head_size);
  }

  /// A large head takes as long as one more.
  std::uint32_t launches() const override { return (spec_.head_size > 128 ? 4 : 3) + (indexer_ ? 3 : 0); }

  void run(const Pass& pass, const BlockState& state) const override {
    const Activations all = pass.results(pass.rows(), projected_width());
    const Projection queries = pass.into(all.columns(0, projected_query_width()), query_);
    const Projection keys = pass.into(all.columns(queries.out.width, kv_width()), key_);
    Matrices& matrices = pass.weights.matrices();
    const auto project = [&](const auto&... cached) {
      pass.only_stores ? matrices.multiply(pass.normed(norm_), std::array{cached...})
                       : matrices.multiply(pass.normed(norm_), std::array{queries, cached...});
    };
    value_ ? project(keys, pass.into(all.columns(queries.out.width + kv_width(), kv_width()), *value_)) : project(keys);

    const bool windowed = spec_.window > 0;
    const std::uint64_t plane = plane_bytes(pass.capacity);
    Attention attention{.shape = shape(pass.capacity),
                        .qkv = all.columns(0, qkv_width()),
                        .rotations = pass.rotations(rope_),
                        .views = windowed ? pass.inputs.window_views : pass.inputs.views,
                        .cell_list = pass.inputs.cell_list,
                        .most_visible = windowed ? std::min(pass.most_visible, spec_.window) : pass.most_visible,
                        .keys = {state.own},
                        .values = {state.own + plane},
                        .scratch = pass.scratch,
                        .norms = {pass.vector(query_norm_), pass.vector(key_norm_), spec_.epsilon, spec_.value_norm},
                        .scale = spec_.score_scale,
                        .sinks = pass.vector(sinks_),
                        .gates = spec_.gates,
                        .keys_are_values = !value_,
                        .only_stores = pass.only_stores};
    if (indexer_) {
      indexer_->run(pass, pass.normed(norm_), all.columns(qkv_width(), indexer_->projected_width()),
                    state.own + 2 * plane, attention);
    }
    const Operand attended = pass.operand_of_heads(spec_.heads, spec_.head_size, output_);
    pass.device.attend(attention, attended);
    if (!pass.only_stores) matrices.multiply(attended, std::array{pass.into_output(output_)});
  }

 private:
  std::uint32_t query_width() const { return spec_.heads * spec_.head_size; }
  std::uint32_t projected_query_width() const { return (spec_.gates ? 2 : 1) * query_width(); }
  std::uint32_t kv_width() const { return spec_.kv_heads * spec_.head_size; }
  std::uint32_t qkv_width() const { return projected_query_width() + (value_ ? 2 : 1) * kv_width(); }
  std::uint32_t projected_width() const { return qkv_width() + (indexer_ ? indexer_->projected_width() : 0); }
  AttentionShape shape(const Capacity& capacity) const {
    return {.heads = spec_.heads,
            .kv_heads = spec_.kv_heads,
            .head_size = spec_.head_size,
            .rotated_pairs = spec_.rotates ? rope_.spec.pairs : 0,
            .pairing = rope_.spec.pairing,
            .cells = spec_.window > 0 ? capacity.window_cells : capacity.context,
            .cache_type = capacity.cache_type};
  }
  /// Of the keys, or of the values.
  std::uint64_t plane_bytes(const Capacity& capacity) const {
    return round_up(shape(capacity).cache_bytes(), segment_alignment);
  }

  AttentionSpec spec_;
  std::uint32_t width_;
  RopeTable rope_;
  Norm norm_;
  Linear query_, key_, output_;
  std::optional<Linear> value_;
  std::optional<VectorId> query_norm_, key_norm_, sinks_;
  std::optional<Indexer> indexer_;
};

}  // namespace ntx::detail
