// A very small model, as a publisher's folder that a test can alter.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "support/support.hpp"

namespace ntx::test {

struct HfFolder {
  using Json = nlohmann::json;

  struct Tensor {
    std::vector<std::size_t> shape;
    std::vector<float> values;
    std::string type = "F32";
  };

  HfFolder() {
    add("model.embed_tokens.weight", {8, 32});
    add("model.norm.weight", {32});
    const std::string layer = "model.layers.0.";
    add(layer + "input_layernorm.weight", {32});
    add(layer + "post_attention_layernorm.weight", {32});
    for (const auto& [name, rows] : {std::pair{"q", 32U}, {"k", 16U}, {"v", 16U}, {"o", 32U}}) {
      add(layer + "self_attn." + name + "_proj.weight", {rows, 32});
      add(layer + "self_attn." + name + "_proj.bias", {rows});
    }
    add(layer + "mlp.gate_proj.weight", {40, 32});
    add(layer + "mlp.up_proj.weight", {40, 32});
    add(layer + "mlp.down_proj.weight", {32, 40});
  }

  /// Its values count up from 0.
  void add(const std::string& name, const std::vector<std::size_t>& shape) {
    std::vector<float> values(shape.front() * (shape.size() > 1 ? shape.back() : 1));
    std::iota(values.begin(), values.end(), 0.0F);
    tensors[name] = {shape, values};
  }

  std::string safetensors() const {
    Json header{{"__metadata__", {{"format", "pt"}}}};
    std::string data;
    for (const auto& [name, tensor] : tensors) {
      const std::size_t begin = data.size();
      data.append(reinterpret_cast<const char*>(tensor.values.data()), tensor.values.size() * sizeof(float));
      header[name] = {{"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {begin, data.size()}}};
    }
    const std::string text = header.dump();
    const std::uint64_t length = text.size();
    return std::string{reinterpret_cast<const char*>(&length), sizeof length} + text + data;
  }

  /// Changes a JSON file by a merge patch, in which null removes a key.
  void patch(const std::string& file, const std::string& changes) { json[file].merge_patch(Json::parse(changes)); }

  void save() const {
    for (const auto& [name, value] : json) folder.write(name, value.dump(1));
    folder.write("model.safetensors", safetensors());
  }

  TempFolder folder;
  std::map<std::string, Tensor> tensors;
  std::map<std::string, Json> json{
      {"config.json", Json::parse(R"({"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 32,
         "intermediate_size": 40, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 8,
         "tie_word_embeddings": true, "attention_bias": true, "bos_token_id": 3, "eos_token_id": 4})")},
      {"tokenizer.json", Json::parse(R"({"pre_tokenizer": {"type": "ByteLevel"},
         "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
         "added_tokens": [{"id": 3, "content": "<s>", "special": true}, {"id": 4, "content": "</s>", "special": true},
                          {"id": 5, "content": "<tool>"}]})")}};
};

}  // namespace ntx::test
