// The settings that would change a model's results, and that the forward pass does not implement.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "ntx/model/description.hpp"
#include "ntx/model/settings.hpp"

namespace ntx::detail {

struct UnsupportedSetting {
  const char* key;
  std::string_view feature;
  std::array<double, 2> idle{};  ///< The values that turn it off. In most keys, 0 means "not set".
};

inline constexpr auto unsupported_settings = std::to_array<UnsupportedSetting>({
    {"attention.clamp_kqv", "clamping queries, keys and values"},
    {"attention.max_alibi_bias", "ALiBi"},
    {"attention.output_scale", "scaling attention's scores", {0, 1}},
    {"attention.shared_kv_layers", "sharing keys and values between layers"},
    {"attention.temperature_length", "a temperature that follows the position"},
    {"attention.temperature_scale", "a temperature that follows the position"},
    {"attention.value_scale", "scaling attention's values", {0, 1}},
    {"attn_logit_softcapping", "soft-capping"},
    {"embedding_scale", "scaling the embeddings", {0, 1}},
    {"expert_gating_func", "a gating function other than softmax", {0, 1}},
    {"expert_group_count", "routing by groups of experts", {0, 1}},
    {"expert_shared_count", "a shared expert"},
    {"expert_shared_feed_forward_length", "a shared expert"},
    {"expert_weights_scale", "scaling the experts' weights", {0, 1}},
    {"final_logit_softcapping", "soft-capping"},
    {"interleave_moe_layer_step", "a dense layer among layers of experts", {0, 1}},
    {"leading_dense_block_count", "a dense layer among layers of experts"},
    {"logit_scale", "scaling the logits", {0, 1}},
    {"moe_every_n_layers", "a dense layer among layers of experts", {0, 1}},
    {"nextn_predict_layers", "a layer that predicts further tokens"},
    {"residual_scale", "scaling what layers add to the residual", {0, 1}},
    {"rope.scaling.alpha", "NTK scaling of RoPE", {0, 1}},
    // Converters fill it from two keys, of which one replaces YaRN's magnitude and one multiplies it.
    {"rope.scaling.yarn_attn_factor", "this key, whose meaning varies,", {0, 1}},
    {"rope.scaling.yarn_ext_factor", "a weight on YaRN's extrapolation", {-1, 1}},
    {"router_logit_softcapping", "soft-capping"},
    {"swiglu_clamp_exp", "clamping SwiGLU"},
    {"swiglu_clamp_shexp", "clamping SwiGLU"},
});

inline void refuse_unsupported(const Settings& settings, const Description& model) {
  const ModelShape& shape = model.shape;
  for (const auto& [key, feature, idle] : unsupported_settings) {
    const double value = settings.find<double>(key).value_or(idle[0]);
    if (std::ranges::count(idle, value) == 0)
      settings.fail(key, concat("is ", value, ", but ", feature, " is not supported"));
  }
  if (settings.find<std::uint32_t>("attention.value_length").value_or(shape.head_size) != shape.head_size) {
    settings.fail("attention.value_length", "values of another size than the keys are not supported");
  }
  if (model.attention_window != 0 && model.attention_window < shape.trained_context) {
    settings.fail("attention.sliding_window", "sliding-window attention is not supported");
  }
  if (!settings.find<bool>("attention.causal").value_or(true)) {
    settings.fail("attention.causal", "only causal attention is supported");
  }
  const float usual_scale = 1 / std::sqrt(static_cast<float>(shape.head_size));
  if (const float scale = settings.positive_unless_zero("attention.scale", usual_scale);
      std::abs(scale / usual_scale - 1) > 1e-6) {
    settings.fail("attention.scale", concat("is ", scale, ", but only 1 / sqrt(head size) is supported"));
  }
  if (shape.experts > 0 && !settings.find<bool>("expert_weights_norm").value_or(true)) {
    settings.fail("expert_weights_norm", "weights of the chosen experts that do not add up to 1 are not supported");
  }
}

}  // namespace ntx::detail
