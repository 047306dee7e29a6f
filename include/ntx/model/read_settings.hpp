// Reads a model's sizes and its RoPE from the keys of a GGUF header. Defaults are llama.cpp's.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "ntx/model/architecture.hpp"
#include "ntx/model/description.hpp"
#include "ntx/model/settings.hpp"
#include "ntx/model/shape_limits.hpp"

namespace ntx::detail {

inline void read_experts(const Settings& settings, const Architecture& architecture, ModelShape& shape) {
  const bool is_mixture = settings.find<std::uint32_t>("expert_count").value_or(0) > 0;
  if (!is_mixture && architecture.ffn != Architecture::Ffn::experts) return;
  if (architecture.ffn == Architecture::Ffn::dense) {
    settings.fail("expert_count", concat("the ", architecture.name, " architecture has no experts"));
  }
  shape.experts = settings.count("expert_count", Routing::most_experts);
  if (constexpr std::uint32_t most = shape_limits::experts; shape.layers * shape.experts > most) {
    settings.fail("expert_count",
                  concat(shape.layers, " layers of ", shape.experts, " make more than ", most, " experts"));
  }
  shape.experts_used = settings.count("expert_used_count", std::min(shape.experts, Routing::most_used));
}

/// All but the name and the vocabulary.
inline ModelShape read_shape(const Settings& settings, const Architecture& architecture) {
  ModelShape shape;
  shape.architecture = architecture.name;
  shape.layers = settings.count("block_count", shape_limits::layers);
  shape.width = settings.count("embedding_length", shape_limits::width);
  read_experts(settings, architecture, shape);
  const bool has_own_width = shape.experts > 0 && settings.find<std::uint32_t>("expert_feed_forward_length") > 0U;
  shape.ffn_width =
      settings.count(has_own_width ? "expert_feed_forward_length" : "feed_forward_length", shape_limits::width);
  shape.trained_context = settings.count("context_length", shape_limits::trained_context);
  shape.heads = settings.count("attention.head_count", shape_limits::heads);
  shape.kv_heads = settings.count("attention.head_count_kv", shape.heads, shape.heads);
  shape.head_size = settings.count("attention.key_length", shape_limits::head_size, shape.width / shape.heads);
  if (shape.heads % shape.kv_heads != 0) {
    settings.fail("attention.head_count_kv", concat(shape.kv_heads, " does not divide the ", shape.heads, " heads"));
  }
  if (shape.head_size % 2 != 0) settings.fail("attention.key_length", concat("heads of ", shape.head_size, " are odd"));
  return shape;
}

inline RopeScaling read_rope_scaling(const Settings& settings, std::uint32_t trained_context) {
  RopeScaling scaling{.magnitude = settings.positive("rope.scaling.attn_factor", 1)};
  const auto type = settings.find<std::string_view>("rope.scaling.type").value_or("linear");
  if (type == "none") return scaling;
  if (type != "linear" && type != "yarn") {
    settings.fail("rope.scaling.type", concat("'", printable(type), "' is not supported; ntx has linear and yarn"));
  }
  const bool has_new_key = settings.find<float>("rope.scaling.factor").has_value();
  scaling.factor = settings.positive_unless_zero(has_new_key ? "rope.scaling.factor" : "rope.scale_linear", 1);
  if (type == "linear") return scaling;

  Yarn& yarn = scaling.yarn.emplace();
  yarn.original_context = settings.find<std::uint32_t>("rope.scaling.original_context_length").value_or(0);
  if (yarn.original_context == 0) yarn.original_context = trained_context;
  yarn.fast_turns = settings.positive_unless_zero("rope.scaling.yarn_beta_fast", yarn.fast_turns);
  yarn.slow_turns = settings.positive_unless_zero("rope.scaling.yarn_beta_slow", yarn.slow_turns);
  const float cancelled = settings.positive_unless_zero("rope.scaling.yarn_log_multiplier", 0);
  scaling.magnitude *= yarn_magnitude(scaling.factor) / yarn_magnitude(scaling.factor, cancelled);
  return scaling;
}

inline void read_rope(const Settings& settings, Description& model) {
  const std::uint32_t rotated = settings.count("rope.dimension_count", model.shape.head_size, model.shape.head_size);
  if (rotated % 2 != 0) settings.fail("rope.dimension_count", concat(rotated, " is odd"));
  model.rotated_pairs = rotated / 2;
  model.rope_base = settings.positive("rope.freq_base", 10000);
  model.rope_scaling = read_rope_scaling(settings, model.shape.trained_context);
  if (model.rope_scaling.yarn && model.rope_base <= 1) settings.fail("rope.freq_base", "YaRN needs a base above 1");
}

}  // namespace ntx::detail
