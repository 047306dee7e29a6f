// A GGUF header, through all that trusts it: the description, the plan and the tokenizer.
#include "ntx/convert/synth.hpp"
#include "ntx/device/cuda/sizes.hpp"
#include "ntx/gguf/parser.hpp"
#include "ntx/model/find_placement.hpp"
#include "ntx/text/model_tokenizer.hpp"
#include "ntx/text/utf8.hpp"
#include "ntx/tier/adaptive.hpp"
#include "target.hpp"

namespace ntx::fuzz {
namespace {

using namespace detail;

/// Zeros follow the input, in place of weights.
constexpr std::uint64_t weight_bytes = mib(1);

std::string header_of(const convert::Shape& shape, const gguf::Metadata& vocabulary) {
  gguf::Metadata metadata = shape_metadata(shape, "seed", 0);
  for (const auto& [key, value] : vocabulary.entries()) metadata.set(key, value);
  return encode_gguf_header(metadata, convert::synth_tensors({.shape = shape, .type = "mixed"}));
}

gguf::Metadata toy_vocabulary(const char* model) {
  gguf::Metadata metadata;
  metadata.set("tokenizer.ggml.model", model);
  metadata.set("tokenizer.ggml.pre", "llama-bpe");
  metadata.set("tokenizer.ggml.tokens",
               std::vector<std::string>{"<unk>", "<s>", "</s>", "a", "b", "ab", "<0x0A>", "▁", "Ġ"});
  metadata.set("tokenizer.ggml.token_type", std::vector<std::int32_t>{2, 3, 4, 1, 1, 1, 6, 1, 1});
  metadata.set("tokenizer.ggml.scores", std::vector<float>(9, -1));
  metadata.set("tokenizer.ggml.merges", std::vector<std::string>{"a b"});
  metadata.set("tokenizer.ggml.bos_token_id", 1U);
  metadata.set("tokenizer.ggml.eos_token_ids", std::vector<std::int32_t>{2, 0});
  metadata.set("tokenizer.ggml.add_eos_token", true);
  return metadata;
}

void use_tokenizer(const gguf::Metadata& metadata) try {
  const std::optional<Tokenizer> tokenizer = model_tokenizer(metadata, 1 << 20);
  if (!tokenizer) return;
  const std::vector<Token> tokens = tokenizer->encode("<s>ab a\n\xff é</s> 12");
  const std::string text = tokenizer->decode(tokens);
  require(valid_utf8_bytes(text) == text.size(), "decoding gives UTF-8");
} catch (const FormatError&) {
  return;  // The weights' side may still be sound.
}

void plan(const gguf::Header& header) {
  static const std::vector<FormatKernels> formats = [] {
    std::vector<FormatKernels> all;
    for (const quant::Layout& layout : quant::layouts_of<quant::All>()) all.push_back({layout});
    return all;
  }();
  const Description model = describe_model(header, formats);
  const DeviceInfo gpu = cuda::describe_gpu("imagined", 1024, 0, 0);
  Placement outline = outline_placement(model, gpu, {}, usual_batch);
  const Needs needs = needs_of(model, outline.capacity, gpu, gpu, {gib(1), gib(1)}, {header.header_bytes});
  const Room room = room_for(needs);
  const tier::Adaptive policy;
  const Placement placement =
      settle(std::move(outline), needs, room, ask(AnyPolicy::of(policy), needs, room, tier::typical_speeds, false));
  require(placement.vram.total() <= gib(1) && placement.ram.total() <= gib(1), "the plan fits");
}

}  // namespace

std::vector<std::string> seeds() {
  const convert::Shape small{.layers = 1, .width = 32, .ffn = 32, .heads = 2, .kv_heads = 1, .vocabulary = 260};
  std::vector<convert::Shape> shapes(5, small);
  shapes[0].rope_scaling.emplace();
  shapes[1].rope_scaling = {.kind = convert::RopeScaling::Kind::yarn};
  shapes[1].tied = shapes[1].ffn_biases = true;
  shapes[2].architecture = "qwen2";
  shapes[3].architecture = "qwen3moe";
  shapes[3].experts = shapes[4].experts = shapes[3].experts_used = shapes[4].experts_used = 2;
  shapes[4].tensor_per_expert = true;
  std::vector<std::string> all;
  all.reserve(shapes.size());
  for (const convert::Shape& shape : shapes)
    all.push_back(header_of(shape, toy_vocabulary(all.size() % 2 == 0 ? "llama" : "gpt2")));
  return all;
}

void try_input(std::string_view input) {
  const std::uint64_t size = input.size() + (input.size() % 8 == 7 ? 0 : weight_bytes);
  const auto read_at = [&](std::uint64_t offset, std::span<std::byte> into) {
    require(offset + into.size() <= size, "reads stay inside the file");
    std::memset(into.data(), 0, into.size());
    if (offset < input.size()) input.copy(reinterpret_cast<char*>(into.data()), into.size(), offset);
  };
  const gguf::Header header = GgufParser{GgufCursor{"input", size, read_at}, {}}.parse();
  for (const gguf::TensorInfo& tensor : header.tensors)
    require(tensor.offset <= size && tensor.bytes() <= size - tensor.offset, "tensors lie inside the file");
  use_tokenizer(header.metadata);
  plan(header);
}

}  // namespace ntx::fuzz
