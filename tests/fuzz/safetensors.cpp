// A publisher's folder: the header of its weights, and its JSON files.
#include <array>

#include "ntx/convert/convert.hpp"
#include "ntx/quant/q8_0.hpp"
#include "target.hpp"

namespace ntx::fuzz {
namespace {

constexpr char separator = '\1';
constexpr std::size_t weight_bytes = 1024;

std::string weights_header(bool mixture) {
  nlohmann::json header{{"__metadata__", {{"format", "pt"}}}};
  int end = 0;
  const auto add = [&](const std::string& name, const std::vector<int>& shape) {
    int bytes = 2;
    for (const int size : shape) bytes *= size;
    header["model." + name] = {{"dtype", "BF16"}, {"shape", shape}, {"data_offsets", {end, end + bytes}}};
    end += bytes;
  };
  add("embed_tokens.weight", {8, 2});
  for (const std::string name : {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"})
    add(name + ".weight", {2});
  for (const std::string name : {"q", "k", "v", "o"}) add("layers.0.self_attn." + name + "_proj.weight", {2, 2});
  if (mixture) {
    add("layers.0.mlp.gate.weight", {2, 2});
    add("layers.0.mlp.experts.gate_up_proj", {2, 4, 2});
    add("layers.0.mlp.experts.down_proj", {2, 2, 2});
  } else {
    for (const std::string name : {"gate", "up", "down"}) add("layers.0.mlp." + name + "_proj.weight", {2, 2});
  }
  return header.dump();
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string sizes = R"("num_hidden_layers":1,"hidden_size":2,"intermediate_size":2,"num_attention_heads":1,)"
                            R"("vocab_size":8,"tie_word_embeddings":true,"eos_token_id":[4,3],"rope_theta":1e4})";
  const std::string added = R"("added_tokens":[{"id":3,"content":"<s>","special":true},{"id":4,"content":"</s>"}]})";
  const std::string bpe =
      R"({"pre_tokenizer":{"type":"ByteLevel"},"model":{"vocab":{"a":0,"b":1,"ab":2},"merges":[["a","b"]]},)"
      R"("post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"s"}},{"Sequence":{}}],)"
      R"("special_tokens":{"s":{"ids":[3]}}},)";
  const std::string spm =
      R"({"pre_tokenizer":{"type":"Metaspace","replacement":"▁","prepend_scheme":"first","split":false},)"
      R"("model":{"byte_fallback":true,"unk_token":"<s>","vocab":{"a":0,"b":1,"ab":2,"<0x0A>":5},"merges":["a b"]},)";
  const std::string settings = R"({"eos_token":{"content":"</s>"},"added_tokens_decoder":{"6":{"content":"c"}},)"
                               R"("chat_template":[{"name":"default","template":"x"}]})";
  const auto folder = [&](bool mixture, const std::string& config, const std::string& tokenizer) {
    return weights_header(mixture) + separator + config + sizes + separator + tokenizer + added + separator + settings;
  };
  return {
      folder(false,
             R"({"model_type":"llama","rope_scaling":{"rope_type":"llama3","factor":8,"low_freq_factor":1,)"
             R"("high_freq_factor":4,"original_max_position_embeddings":64},)",
             bpe),
      folder(false, R"({"model_type":"mistral","sliding_window":null,"rope_scaling":{"type":"yarn","factor":2},)", spm),
      folder(true, R"({"model_type":"mixtral","num_local_experts":2,"num_experts_per_tok":1,)", bpe)};
}

void try_input(std::string_view input) {
  if (!input.starts_with('{')) {
    detail::Safetensors tensors;
    return detail::add_safetensors_file(tensors, write_file("whole.safetensors", input));
  }
  const std::string header{take_part(input, separator)};
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  const auto folder = write_file("model.safetensors",
                                 std::string{length.begin(), length.end()} + header + std::string(weight_bytes, '\0'))
                          .parent_path();
  for (const char* name : {"config.json", "tokenizer.json", "tokenizer_config.json"})
    write_file(name, take_part(input, separator));
  convert::from_safetensors<quant::Q8_0>(folder, folder / "model.gguf", {.threads = 1});
}

}  // namespace ntx::fuzz
