// What a GGUF file holds, given the model's shape.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ntx/convert/shape.hpp"
#include "ntx/gguf/metadata.hpp"

namespace ntx {
namespace convert {

/// Is told how many bytes are written, of how many. It is called on the caller's thread.
using Progress = std::function<void(std::uint64_t done, std::uint64_t total)>;

}  // namespace convert

namespace detail {

/// `file_type` is GGUF's label for the mix of formats, where it has one.
inline gguf::Metadata shape_metadata(const convert::Shape& shape, std::string_view name,
                                     std::optional<std::uint32_t> file_type) {
  gguf::Metadata metadata;
  metadata.set("general.architecture", shape.architecture);
  metadata.set("general.name", name);
  if (file_type) metadata.set("general.file_type", *file_type);
  metadata.set("general.quantization_version", std::uint32_t{2});
  const auto set = [&](std::string_view key, auto value) { metadata.set(concat(shape.architecture, ".", key), value); };
  // Qwen gives the width of an expert a key of its own, and keeps that of a dense layer of the same cost.
  const bool has_expert_width = architecture_of(shape).ffn == Architecture::Ffn::experts;
  set("block_count", shape.layers);
  set("context_length", shape.context);
  set("embedding_length", shape.width);
  set("feed_forward_length", has_expert_width ? shape.ffn * shape.experts_used : shape.ffn);
  set("vocab_size", shape.vocabulary);
  set("attention.head_count", shape.heads);
  set("attention.head_count_kv", shape.kv_heads);
  set("attention.key_length", shape.values_per_head());
  set("attention.value_length", shape.values_per_head());
  set("attention.layer_norm_rms_epsilon", shape.norm_epsilon);
  set("rope.dimension_count", shape.values_per_head());
  set("rope.freq_base", shape.rope_base);
  if (shape.attention_window > 0) set("attention.sliding_window", shape.attention_window);
  if (shape.experts > 0) {
    set("expert_count", shape.experts);
    set("expert_used_count", shape.experts_used);
    if (has_expert_width) set("expert_feed_forward_length", shape.ffn);
  }
  using Kind = convert::RopeScaling::Kind;
  if (const auto& scaling = shape.rope_scaling; scaling && scaling->kind != Kind::llama3) {
    set("rope.scaling.type", scaling->kind == Kind::yarn ? "yarn" : "linear");
    set("rope.scaling.factor", static_cast<float>(scaling->factor));
    if (scaling->kind == Kind::yarn) {
      set("rope.scaling.original_context_length", scaling->original_context);
      set("rope.scaling.attn_factor", static_cast<float>(scaling->attention_factor));
    }
  }
  return metadata;
}

/// The `general.file_type` of a file whose matrices have the named format or mix.
inline std::optional<std::uint32_t> file_type_of(std::string_view type) {
  using Label = std::pair<std::string_view, std::uint32_t>;
  for (const auto& [name, label] :
       {Label{"F32", 0}, Label{"F16", 1}, Label{"Q4_0", 2}, Label{"Q4_1", 3}, Label{"Q8_0", 7}, Label{"Q5_0", 8},
        Label{"Q5_1", 9}, Label{"Q4_K_M", 15}, Label{"Q5_K_M", 17}, Label{"Q6_K", 18}, Label{"BF16", 32}}) {
    if (name == type) return label;
  }
  return std::nullopt;
}

/// The values of `rope_freqs.weight`: what each pair's angle is divided by. Only Llama 3's scaling has them.
inline std::vector<float> rope_divisors(const convert::Shape& shape) {
  if (!shape.rope_scaling || shape.rope_scaling->kind != convert::RopeScaling::Kind::llama3) return {};
  const convert::RopeScaling& scaling = *shape.rope_scaling;
  const double low = scaling.low_frequency_factor;
  const double high = scaling.high_frequency_factor;
  std::vector<float> divisors(shape.values_per_head() / 2);
  for (std::size_t pair = 0; pair < divisors.size(); ++pair) {
    const double frequency = std::pow(double{shape.rope_base}, -static_cast<double>(pair) / divisors.size());
    const double turns = scaling.original_context * frequency / (2 * std::numbers::pi);
    double kept = turns >= high ? 1 : 0;
    if (turns > low && turns < high) kept = (turns - low) / (high - low);
    divisors[pair] = static_cast<float>(1 / (kept + (1 - kept) / scaling.factor));
  }
  return divisors;
}

struct TensorRole {
  enum class Kind { matrix, router, norm, bias, rope_divisors };

  std::string_view part;  ///< Such as "attn_q". An expert's matrices are the same parts as a dense layer's.
  std::optional<std::uint32_t> layer;
  Kind kind;
  std::vector<std::uint64_t> shape;     ///< A third dimension counts experts.
  std::optional<std::uint32_t> expert;  ///< If the tensor holds just one.

  bool is_stack() const { return shape.size() == 3; }
  std::string_view suffix() const { return kind == Kind::bias ? ".bias" : ".weight"; }
  std::string name() const {
    return concat(layer ? concat("blk.", *layer, ".") : "", part, is_stack() ? "_exps" : "",
                  expert ? concat(".", *expert) : "", suffix());
  }
};

/// In the order in which a pass needs them.
inline std::vector<TensorRole> tensor_roles(const convert::Shape& shape) {
  using Kind = TensorRole::Kind;
  const Architecture& architecture = architecture_of(shape);
  std::vector<TensorRole> tensors;
  std::optional<std::uint32_t> layer;
  const auto norm = [&](std::string_view part, std::uint64_t size) {
    tensors.push_back({part, layer, Kind::norm, {size}});
  };
  const auto matrix = [&](std::string_view part, std::uint64_t columns, std::uint64_t rows, bool biased) {
    tensors.push_back({part, layer, Kind::matrix, {columns, rows}});
    if (biased) tensors.push_back({part, layer, Kind::bias, {rows}});
  };
  const auto ffn_matrix = [&](std::string_view part, std::uint64_t columns, std::uint64_t rows) {
    if (shape.experts == 0) return matrix(part, columns, rows, shape.ffn_biases);
    if (!shape.tensor_per_expert) return tensors.push_back({part, layer, Kind::matrix, {columns, rows, shape.experts}});
    for (std::uint32_t expert = 0; expert < shape.experts; ++expert)
      tensors.push_back({part, layer, Kind::matrix, {columns, rows}, expert});
  };
  const std::uint64_t head = shape.values_per_head();
  const bool qkv_biases = shape.attention_biases || architecture.qkv_biases;

  if (!rope_divisors(shape).empty()) tensors.push_back({"rope_freqs", layer, Kind::rope_divisors, {head / 2}});
  matrix("token_embd", shape.width, shape.vocabulary, false);
  for (std::uint32_t index = 0; index < shape.layers; ++index) {
    layer = index;
    norm("attn_norm", shape.width);
    matrix("attn_q", shape.width, shape.heads * head, qkv_biases);
    matrix("attn_k", shape.width, shape.kv_heads * head, qkv_biases);
    matrix("attn_v", shape.width, shape.kv_heads * head, qkv_biases);
    if (architecture.head_norms) {
      norm("attn_q_norm", head);
      norm("attn_k_norm", head);
    }
    matrix("attn_output", shape.heads * head, shape.width, shape.attention_biases);
    norm("ffn_norm", shape.width);
    if (shape.experts > 0) tensors.push_back({"ffn_gate_inp", layer, Kind::router, {shape.width, shape.experts}});
    ffn_matrix("ffn_gate", shape.width, shape.ffn);
    ffn_matrix("ffn_up", shape.width, shape.ffn);
    ffn_matrix("ffn_down", shape.ffn, shape.width);
  }
  layer.reset();
  norm("output_norm", shape.width);
  if (!shape.tied) matrix("output", shape.width, shape.vocabulary, false);
  return tensors;
}

/// The values of `tokenizer.ggml.token_type`.
struct GgufTokenType {
  static constexpr std::int32_t normal = 1, unknown = 2, control = 3, user_defined = 4, unused = 5, byte = 6;
};

}  // namespace detail
}  // namespace ntx
