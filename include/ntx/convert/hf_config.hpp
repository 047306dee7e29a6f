// Reads a model's shape from its config.json.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

#include "ntx/convert/contents.hpp"
#include "ntx/convert/json_file.hpp"

namespace ntx::detail {

/// A number that stays positive and finite as a float.
inline double positive_number(const JsonValue& value) {
  const auto number = value.as<double>();
  if (number < 1e-37 || number > 1e38) value.unsupported("it must be positive, and fit a float");
  return number;
}

inline std::optional<convert::RopeScaling> read_rope_scaling(const JsonValue& rope) {
  const JsonValue type = rope["rope_type"] ? rope["rope_type"] : rope["type"];
  if (!type && rope["factor"]) rope["rope_type"].fail("is missing");
  if (type.value_or<std::string>("default") == "default") return std::nullopt;
  if (type.as<std::string>() != "llama3") type.unsupported(R"(only "default" and "llama3" are)");
  const convert::RopeScaling scaling{.factor = positive_number(rope["factor"]),
                                     .original_context = rope["original_max_position_embeddings"].as<std::uint32_t>(),
                                     .low_frequency_factor = positive_number(rope["low_freq_factor"]),
                                     .high_frequency_factor = positive_number(rope["high_freq_factor"])};
  if (scaling.high_frequency_factor < scaling.low_frequency_factor) {
    rope["high_freq_factor"].fail("is below low_freq_factor");
  }
  return scaling;
}

inline void read_rope(const JsonValue& config, convert::Shape& shape) {
  // transformers 5 writes rope_parameters, which holds the base too.
  const JsonValue parameters = config["rope_parameters"];
  const JsonValue rope = config["rope_scaling"] ? config["rope_scaling"] : parameters;
  for (const JsonValue& holder : {config, parameters, rope}) {
    holder["partial_rotary_factor"].require_absent_or(1.0);
    if (holder["rope_theta"]) shape.rope_base = static_cast<float>(positive_number(holder["rope_theta"]));
  }
  config["rope_interleaved"].require_absent_or(false);
  shape.rope_scaling = read_rope_scaling(rope);
}

/// Refuses what would make the model compute something other than GGUF's `llama` does.
inline void check_architecture(const JsonValue& config) {
  const auto family = config["model_type"].as<std::string>();
  if (family != "llama" && family != "mistral") config["model_type"].unsupported(R"(only "llama" and "mistral" are)");
  for (const JsonValue& name : config["architectures"].elements()) {
    if (!name.as<std::string>().ends_with("ForCausalLM")) name.unsupported("only causal language models are");
  }
  config["hidden_act"].require_absent_or<std::string>("silu");
  if (const JsonValue code = config["auto_map"]["AutoModelForCausalLM"]) {
    code.unsupported("the model needs Python code of its own");
  }
  if (const JsonValue quantised = config["quantization_config"]) {
    quantised.fail("the weights are quantised already; convert the original model");
  }
}

inline void check_sliding_window(const JsonValue& config, std::uint32_t context) {
  if (config["model_type"].as<std::string>() != "mistral") return;
  const JsonValue window = config["sliding_window"];
  // Without the key, transformers gives Mistral a window of 4,096.
  const std::uint32_t size = window.value_or(window.is_written() ? context : 4096U);
  if (size < context) {
    window.fail(concat("attention within a window of ", size, " tokens is not supported; lower ",
                       "max_position_embeddings to that to convert the model for short contexts"));
  }
}

/// Defaults are those of transformers' LlamaConfig.
inline convert::Shape read_hf_shape(const JsonValue& config) {
  check_architecture(config);
  convert::Shape shape;
  shape.layers = config["num_hidden_layers"].as<std::uint32_t>();
  shape.width = config["hidden_size"].as<std::uint32_t>();
  shape.ffn = config["intermediate_size"].as<std::uint32_t>();
  shape.heads = config["num_attention_heads"].as<std::uint32_t>();
  shape.kv_heads = config["num_key_value_heads"].value_or(shape.heads);
  if (config["head_dim"]) shape.head_size = config["head_dim"].as<std::uint32_t>();
  shape.vocabulary = config["vocab_size"].as<std::uint32_t>();
  shape.context = config["max_position_embeddings"].value_or(2048U);
  shape.norm_epsilon = static_cast<float>(config["rms_norm_eps"] ? positive_number(config["rms_norm_eps"]) : 1e-6);
  shape.tied = config["tie_word_embeddings"].value_or(false);
  shape.attention_biases = config["attention_bias"].value_or(false);
  shape.ffn_biases = config["mlp_bias"].value_or(false);
  read_rope(config, shape);
  check_sliding_window(config, shape.context);
  if (const std::string fault = shape_fault(shape); !fault.empty()) config.fail(fault);
  return shape;
}

}  // namespace ntx::detail
