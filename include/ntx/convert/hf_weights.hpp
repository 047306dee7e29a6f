// Finds each GGUF tensor's source among a folder's safetensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ntx/convert/contents.hpp"
#include "ntx/convert/safetensors.hpp"

namespace ntx::detail {

/// The name that transformers gives a tensor.
inline std::string hf_name(const TensorRole& tensor) {
  static const std::map<std::string_view, std::string_view> modules{{"token_embd", "model.embed_tokens"},
                                                                    {"output_norm", "model.norm"},
                                                                    {"output", "lm_head"},
                                                                    {"attn_norm", "input_layernorm"},
                                                                    {"attn_q", "self_attn.q_proj"},
                                                                    {"attn_k", "self_attn.k_proj"},
                                                                    {"attn_v", "self_attn.v_proj"},
                                                                    {"attn_output", "self_attn.o_proj"},
                                                                    {"ffn_norm", "post_attention_layernorm"},
                                                                    {"ffn_gate", "mlp.gate_proj"},
                                                                    {"ffn_up", "mlp.up_proj"},
                                                                    {"ffn_down", "mlp.down_proj"}};
  return concat(tensor.layer ? concat("model.layers.", *tensor.layer, ".") : "", modules.at(tensor.part),
                tensor.suffix());
}

/// A shape in the order in which safetensors writes it.
inline std::string hf_shape_text(const std::vector<std::uint64_t>& shape) {
  std::string text;
  for (std::size_t axis = shape.size(); axis-- > 0;) text += concat(shape[axis], axis > 0 ? ", " : "");
  return "[" + text + "]";
}

/// Both are matrices of one shape.
inline bool have_equal_values(const Safetensor& a, const Safetensor& b) {
  std::vector<float> row_a(a.shape()[0]);
  std::vector<float> row_b(row_a.size());
  for (std::uint64_t row = 0; row < a.shape()[1]; ++row) {
    a.read(row * row_a.size(), row_a);
    b.read(row * row_a.size(), row_b);
    if (row_a != row_b) return false;
  }
  return true;
}

/// Hands out each stored tensor once, so that none can be overlooked.
class HfWeights {
 public:
  HfWeights(const std::filesystem::path& folder, bool tied)
      : folder_{folder}, tied_{tied}, unused_{open_safetensors(folder)} {
    // Old checkpoints store RoPE's frequencies, which transformers recomputes from the configuration.
    std::erase_if(unused_, [](const auto& entry) { return entry.first.ends_with(".rotary_emb.inv_freq"); });
  }

  Safetensor take(const TensorRole& wanted) {
    const std::string name = hf_name(wanted);
    const std::string twin = "lm_head.weight";
    if (!tied_ || wanted.part != "token_embd" || !unused_.contains(twin)) return take(name, wanted.shape);
    // A tied table may be stored under either name, or under both.
    Safetensor output = take(twin, wanted.shape);
    if (unused_.contains(name) && !have_equal_values(take(name, wanted.shape), output)) {
      output.fail("differs from the embedding table, though config.json sets tie_word_embeddings");
    }
    return output;
  }

  void require_all_taken() const {
    if (unused_.empty()) return;
    unused_.begin()->second.fail(
        "is no part of the model that config.json describes; leaving it out could change results");
  }

 private:
  Safetensor take(const std::string& name, const std::vector<std::uint64_t>& shape) {
    auto found = unused_.extract(name);
    if (!found) throw FormatError{concat(folder_.string(), ": tensor '", name, "': is in no safetensors file")};
    if (found.mapped().shape() != shape) {
      found.mapped().fail(concat("has the shape ", hf_shape_text(found.mapped().shape()), ", but config.json implies ",
                                 hf_shape_text(shape)));
    }
    return std::move(found.mapped());
  }

  std::filesystem::path folder_;
  bool tied_;
  Safetensors unused_;
};

}  // namespace ntx::detail
