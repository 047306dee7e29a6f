// Reads a Description from a GGUF header, and refuses whatever would change the result and is not implemented.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ntx/device/cuda/sizes.hpp"
#include "ntx/model/description.hpp"

namespace ntx::detail {

struct Architecture {
  std::string_view name;
  RopePairing pairing;
};

inline constexpr std::array architectures{Architecture{"llama", RopePairing::adjacent}};

/// The keys under an architecture's name.
class Settings {
 public:
  Settings(const gguf::Metadata& metadata, std::string_view architecture)
      : metadata_{metadata}, prefix_{concat(architecture, ".")} {}

  template <class T>
  std::optional<T> find(const char* key) const {
    if (metadata_.is_array(prefix_ + key)) fail(key, "a value for each layer is not supported");
    return metadata_.find<T>(prefix_ + key);
  }

  /// A number from 1 to `most`. Without a fallback the key must be there.
  std::uint32_t count(const char* key, std::uint32_t most, std::optional<std::uint32_t> fallback = {}) const {
    const std::uint32_t value = required(key, fallback);
    if (value == 0 || value > most) fail(key, concat(value, " is not between 1 and ", most));
    return value;
  }

  float positive(const char* key, std::optional<float> fallback = {}) const {
    const float value = required(key, fallback);
    if (!std::isfinite(value) || value <= 0) fail(key, concat(value, " is not a positive number"));
    return value;
  }

  [[noreturn]] void fail(const char* key, std::string_view cause) const { metadata_.fail(prefix_ + key, cause); }

 private:
  template <class T>
  T required(const char* key, std::optional<T> fallback) const {
    if (const auto value = find<T>(key)) return *value;
    return fallback ? *fallback : metadata_.get<T>(prefix_ + key);
  }

  const gguf::Metadata& metadata_;
  std::string prefix_;
};

/// Hands out a header's tensors by name, checked and bound to their kernels, and notices those that nobody wants.
class TensorPool {
 public:
  TensorPool(const gguf::Header& header, std::span<const FormatKernels> formats) : header_{header}, formats_{formats} {
    for (const gguf::TensorInfo& tensor : header.tensors) unclaimed_.emplace(tensor.name, &tensor);
  }

  bool has(const std::string& name) const { return unclaimed_.contains(name); }

  const gguf::TensorInfo& peek(const std::string& name) const {
    const auto found = unclaimed_.find(name);
    if (found != unclaimed_.end()) return *found->second;
    throw FormatError{concat(header_.metadata.source(), ": tensor '", name, "': is missing",
                             header_.tensors.empty() ? "; the file holds no weights at all" : "")};
  }

  Weight take(const std::string& name, std::uint64_t columns, std::uint64_t rows = 1) {
    const gguf::TensorInfo& tensor = peek(name);
    if (tensor.columns() != columns || tensor.rows() != rows) {
      header_.fail(tensor, concat("has ", tensor.rows(), " rows of ", tensor.columns(),
                                  ", but the model's settings call for ", rows, " rows of ", columns));
    }
    const auto format = std::ranges::find(formats_, tensor.layout.id, [](const auto& f) { return f.layout.id; });
    if (format == formats_.end()) {
      std::string known;
      for (const FormatKernels& other : formats_) known += concat(known.empty() ? "" : ", ", other.layout.name);
      header_.fail(tensor, concat("its format, ", tensor.layout.name, ", is not supported; this engine has ", known));
    }
    unclaimed_.erase(name);
    return {tensor, &*format};
  }

  void refuse_the_rest(std::string_view architecture) const {
    for (const gguf::TensorInfo& tensor : header_.tensors) {
      if (has(tensor.name))
        header_.fail(tensor, concat("is no part of the ", architecture, " architecture that ntx runs"));
    }
  }

 private:
  const gguf::Header& header_;
  std::span<const FormatKernels> formats_;
  std::unordered_map<std::string, const gguf::TensorInfo*> unclaimed_;
};

inline const Architecture& find_architecture(const gguf::Metadata& metadata) {
  const auto name = metadata.get<std::string_view>("general.architecture");
  const auto* found = std::ranges::find(architectures, name, &Architecture::name);
  if (found != architectures.end()) return *found;
  std::string known;
  for (const Architecture& other : architectures) known += concat(known.empty() ? "" : ", ", other.name);
  metadata.fail("general.architecture", concat("'", printable(name), "' is not supported; ntx runs ", known));
}

inline ModelShape read_shape(const Settings& settings) {
  constexpr std::uint32_t widest = 1 << 18;
  ModelShape shape;
  shape.layers = settings.count("block_count", 4096);
  shape.width = settings.count("embedding_length", widest);
  shape.ffn_width = settings.count("feed_forward_length", widest);
  shape.trained_context = settings.count("context_length", 1U << 30);
  shape.heads = settings.count("attention.head_count", 1024);
  shape.kv_heads = settings.count("attention.head_count_kv", shape.heads, shape.heads);
  shape.head_size = settings.count("attention.key_length", 256, shape.width / shape.heads);
  if (shape.heads % shape.kv_heads != 0) {
    settings.fail("attention.head_count_kv", concat(shape.kv_heads, " does not divide the ", shape.heads, " heads"));
  }
  if (shape.head_size % 2 != 0) settings.fail("attention.key_length", concat("heads of ", shape.head_size, " are odd"));
  return shape;
}

inline void refuse_unsupported(const Settings& settings, const ModelShape& shape) {
  if (settings.find<std::uint32_t>("expert_count").value_or(0) > 0) {
    settings.fail("expert_count", "mixtures of experts are not supported");
  }
  if (settings.find<std::uint32_t>("attention.value_length").value_or(shape.head_size) != shape.head_size) {
    settings.fail("attention.value_length", "values of another size than the keys are not supported");
  }
  if (const auto window = settings.find<std::uint32_t>("attention.sliding_window").value_or(0);
      window != 0 && window < shape.trained_context) {
    settings.fail("attention.sliding_window", "sliding-window attention is not supported");
  }
  if (!settings.find<bool>("attention.causal").value_or(true)) {
    settings.fail("attention.causal", "only causal attention is supported");
  }
  const auto scaling = settings.find<std::string_view>("rope.scaling.type").value_or("linear");
  if (scaling == "none") return;
  if (scaling != "linear") settings.fail("rope.scaling.type", concat("'", printable(scaling), "' is not supported"));
  for (const char* key : {"rope.scaling.factor", "rope.scale_linear", "rope.scaling.attn_factor"}) {
    const float factor = settings.find<float>(key).value_or(0);
    if (factor != 0 && factor != 1) settings.fail(key, "RoPE scaling is not supported");
  }
}

inline void bind_tensors(Description& model, TensorPool& tensors) {
  const ModelShape& shape = model.shape;
  const auto vector = [&](const std::string& name, std::uint32_t size) {
    model.vectors.push_back(tensors.take(name, size));
    return static_cast<VectorId>(model.vectors.size() - 1);
  };
  const auto linear = [&](const std::string& name, std::uint32_t columns, std::uint32_t rows) {
    model.matrices.push_back(tensors.take(name + ".weight", columns, rows));
    Linear result{static_cast<MatrixId>(model.matrices.size() - 1), {}};
    if (tensors.has(name + ".bias")) result.bias = vector(name + ".bias", rows);
    return result;
  };

  for (std::uint32_t index = 0; index < shape.layers; ++index) {
    const std::string block = concat("blk.", index, ".");
    model.layers.push_back({
        .attention_norm = vector(block + "attn_norm.weight", shape.width),
        .query = linear(block + "attn_q", shape.width, shape.query_width()),
        .key = linear(block + "attn_k", shape.width, shape.kv_width()),
        .value = linear(block + "attn_v", shape.width, shape.kv_width()),
        .attention_out = linear(block + "attn_output", shape.query_width(), shape.width),
        .ffn_norm = vector(block + "ffn_norm.weight", shape.width),
        .gate = linear(block + "ffn_gate", shape.width, shape.ffn_width),
        .up = linear(block + "ffn_up", shape.width, shape.ffn_width),
        .down = linear(block + "ffn_down", shape.ffn_width, shape.width),
    });
  }
  model.output_norm = vector("output_norm.weight", shape.width);
  const bool tied = !tensors.has("output.weight");
  model.output = static_cast<MatrixId>(model.matrices.size());
  if (!tied) model.matrices.push_back(tensors.take("output.weight", shape.width, shape.vocabulary));
  model.embedding = static_cast<MatrixId>(model.matrices.size());
  model.matrices.push_back(tensors.take("token_embd.weight", shape.width, shape.vocabulary));
  if (tensors.has("rope_freqs.weight")) model.rope_divisors = tensors.take("rope_freqs.weight", model.rotated_pairs);
}

/// The result points into `formats`.
inline Description describe_model(const gguf::Header& header, std::span<const FormatKernels> formats) {
  const Architecture& architecture = find_architecture(header.metadata);
  const Settings settings{header.metadata, architecture.name};
  TensorPool tensors{header, formats};
  const gguf::TensorInfo& embedding = tensors.peek("token_embd.weight");
  if (embedding.rows() == 0 || embedding.rows() > 1 << 24) {
    header.fail(embedding, concat("a vocabulary of ", embedding.rows(), " is not between 1 and ", 1 << 24));
  }

  Description model;
  model.shape = read_shape(settings);
  model.shape.architecture = architecture.name;
  model.shape.name = printable(header.metadata.find<std::string_view>("general.name").value_or(""));
  model.shape.vocabulary = static_cast<std::uint32_t>(embedding.rows());
  refuse_unsupported(settings, model.shape);

  model.norm_epsilon = settings.positive("attention.layer_norm_rms_epsilon");
  model.pairing = architecture.pairing;
  model.rope_base = settings.positive("rope.freq_base", 10000);
  const std::uint32_t rotated = settings.count("rope.dimension_count", model.shape.head_size, model.shape.head_size);
  if (rotated % 2 != 0) settings.fail("rope.dimension_count", concat(rotated, " is odd"));
  model.rotated_pairs = rotated / 2;

  bind_tensors(model, tensors);
  tensors.refuse_the_rest(architecture.name);
  return model;
}

/// Why the GPU cannot run this model, or nothing.
inline std::string gpu_obstacle(const Description& model) {
  const std::uint32_t head_size = model.shape.head_size;
  if (!cuda::takes_heads_of(head_size)) return concat("its kernels do not take heads of ", head_size);
  for (const Weight& matrix : model.matrices) {
    if (built_with_cuda && matrix.format->cuda.multiply == nullptr) {
      return concat("the format ", matrix.format->layout.name, " has no GPU kernels");
    }
  }
  return {};
}

}  // namespace ntx::detail
