// What a GGUF file of the llama architecture holds, given the model's shape.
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

#include "ntx/gguf/metadata.hpp"

namespace ntx {
namespace convert {

/// Llama 3's way to a longer context: slow rotations are slowed further, and fast ones are kept.
struct RopeScaling {
  double factor = 8;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  std::uint32_t original_context = 8192;
};

/// The defaults are the `tiny` shape.
struct LlamaShape {
  std::uint32_t layers = 2;
  std::uint32_t width = 256;
  std::uint32_t ffn = 512;
  std::uint32_t heads = 4;
  std::uint32_t kv_heads = 2;
  std::optional<std::uint32_t> head_size;  ///< By default, width / heads.
  std::uint32_t vocabulary = 512;
  std::uint32_t context = 2048;
  float rope_base = 10000;
  std::optional<RopeScaling> rope_scaling;
  float norm_epsilon = 1e-5F;
  bool tied = false;              ///< The embedding table is the output matrix too.
  bool attention_biases = false;  ///< On Q, K, V and the attention's output.
  bool ffn_biases = false;        ///< On gate, up and down.

  std::uint32_t values_per_head() const { return head_size ? *head_size : width / heads; }
};

/// Is told how many bytes are written, of how many. It is called on the caller's thread.
using Progress = std::function<void(std::uint64_t done, std::uint64_t total)>;

}  // namespace convert

namespace detail {

/// Why no model can have this shape, or nothing if one can.
inline std::string llama_shape_fault(const convert::LlamaShape& shape) {
  struct Size {
    std::string_view name;
    std::uint32_t value;
    std::uint32_t limit = 1 << 20;
  };
  for (const auto& [name, value, limit] :
       {Size{"number of layers", shape.layers, 1 << 10}, Size{"width", shape.width}, Size{"FFN width", shape.ffn},
        Size{"number of heads", shape.heads, 1 << 10}, Size{"number of KV heads", shape.kv_heads},
        Size{"head size", shape.head_size.value_or(1), 1 << 10}, Size{"vocabulary size", shape.vocabulary},
        Size{"context", shape.context, 1 << 30}}) {
    if (value == 0 || value > limit) return concat("the ", name, " is ", value, "; it must be from 1 to ", limit);
  }
  if (shape.heads % shape.kv_heads != 0) {
    return concat(shape.heads, " heads cannot share ", shape.kv_heads, " KV heads evenly");
  }
  if (!shape.head_size && shape.width % shape.heads != 0) {
    return concat("a width of ", shape.width, " does not divide into ", shape.heads, " heads; give the head size");
  }
  if (shape.values_per_head() % 2 != 0) {
    return concat("the head size is ", shape.values_per_head(), ", but RoPE needs an even one");
  }
  return {};
}

/// `file_type` is GGUF's label for the mix of formats, where it has one.
inline gguf::Metadata llama_metadata(const convert::LlamaShape& shape, std::string_view name,
                                     std::optional<std::uint32_t> file_type) {
  gguf::Metadata metadata;
  metadata.set("general.architecture", "llama");
  metadata.set("general.name", name);
  if (file_type) metadata.set("general.file_type", *file_type);
  metadata.set("general.quantization_version", std::uint32_t{2});
  metadata.set("llama.block_count", shape.layers);
  metadata.set("llama.context_length", shape.context);
  metadata.set("llama.embedding_length", shape.width);
  metadata.set("llama.feed_forward_length", shape.ffn);
  metadata.set("llama.vocab_size", shape.vocabulary);
  metadata.set("llama.attention.head_count", shape.heads);
  metadata.set("llama.attention.head_count_kv", shape.kv_heads);
  metadata.set("llama.attention.key_length", shape.values_per_head());
  metadata.set("llama.attention.value_length", shape.values_per_head());
  metadata.set("llama.attention.layer_norm_rms_epsilon", shape.norm_epsilon);
  metadata.set("llama.rope.dimension_count", shape.values_per_head());
  metadata.set("llama.rope.freq_base", shape.rope_base);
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

/// The values of `rope_freqs.weight`: what each pair's angle is divided by.
inline std::vector<float> rope_divisors(const convert::LlamaShape& shape) {
  if (!shape.rope_scaling) return {};
  const auto& [factor, low, high, original_context] = *shape.rope_scaling;
  std::vector<float> divisors(shape.values_per_head() / 2);
  for (std::size_t pair = 0; pair < divisors.size(); ++pair) {
    const double frequency = std::pow(double{shape.rope_base}, -static_cast<double>(pair) / divisors.size());
    const double turns = original_context * frequency / (2 * std::numbers::pi);
    double kept = turns >= high ? 1 : 0;
    if (turns > low && turns < high) kept = (turns - low) / (high - low);
    divisors[pair] = static_cast<float>(1 / (kept + (1 - kept) / factor));
  }
  return divisors;
}

struct LlamaTensor {
  enum class Kind { matrix, norm, bias, rope_divisors };

  std::string_view part;  ///< Such as "attn_q".
  std::optional<std::uint32_t> layer;
  Kind kind;
  std::vector<std::uint64_t> shape;

  std::string_view suffix() const { return kind == Kind::bias ? ".bias" : ".weight"; }
  std::string name() const { return concat(layer ? concat("blk.", *layer, ".") : "", part, suffix()); }
};

/// In the order in which a pass needs them.
inline std::vector<LlamaTensor> llama_tensors(const convert::LlamaShape& shape) {
  using Kind = LlamaTensor::Kind;
  std::vector<LlamaTensor> tensors;
  std::optional<std::uint32_t> layer;
  const auto norm = [&](std::string_view part) { tensors.push_back({part, layer, Kind::norm, {shape.width}}); };
  const auto matrix = [&](std::string_view part, std::uint64_t columns, std::uint64_t rows, bool biased) {
    tensors.push_back({part, layer, Kind::matrix, {columns, rows}});
    if (biased) tensors.push_back({part, layer, Kind::bias, {rows}});
  };
  const std::uint64_t head = shape.values_per_head();

  if (shape.rope_scaling) tensors.push_back({"rope_freqs", layer, Kind::rope_divisors, {head / 2}});
  matrix("token_embd", shape.width, shape.vocabulary, false);
  for (std::uint32_t index = 0; index < shape.layers; ++index) {
    layer = index;
    norm("attn_norm");
    matrix("attn_q", shape.width, shape.heads * head, shape.attention_biases);
    matrix("attn_k", shape.width, shape.kv_heads * head, shape.attention_biases);
    matrix("attn_v", shape.width, shape.kv_heads * head, shape.attention_biases);
    matrix("attn_output", shape.heads * head, shape.width, shape.attention_biases);
    norm("ffn_norm");
    matrix("ffn_gate", shape.width, shape.ffn, shape.ffn_biases);
    matrix("ffn_up", shape.width, shape.ffn, shape.ffn_biases);
    matrix("ffn_down", shape.ffn, shape.width, shape.ffn_biases);
  }
  layer.reset();
  norm("output_norm");
  if (!shape.tied) matrix("output", shape.width, shape.vocabulary, false);
  return tensors;
}

/// The values of `tokenizer.ggml.token_type`.
struct GgufTokenType {
  static constexpr std::int32_t normal = 1, unknown = 2, control = 3, user_defined = 4, unused = 5, byte = 6;
};

}  // namespace detail
}  // namespace ntx
