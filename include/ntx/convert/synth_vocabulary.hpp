// A SentencePiece vocabulary of any size, for models with random weights.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ntx/convert/contents.hpp"
#include "ntx/gguf/metadata.hpp"
#include "ntx/text/spelling.hpp"

namespace ntx::detail {

/// Three special tokens, the bytes, and the space.
inline constexpr std::uint32_t smallest_synth_vocabulary = 3 + 256 + 1;

/// The bytes make every text encodable. Printable ASCII follows, then all strings of small letters, shortest first,
/// with and without a leading space: each is thus a merge of earlier tokens.
inline void add_synth_vocabulary(gguf::Metadata& metadata, std::uint32_t size) {
  std::vector<std::string> tokens{"<unk>", "<s>", "</s>"};
  std::vector<std::int32_t> types{GgufTokenType::unknown, GgufTokenType::control, GgufTokenType::control};
  constexpr std::string_view hex = "0123456789ABCDEF";
  for (int byte = 0; byte < 256; ++byte) tokens.push_back({'<', '0', 'x', hex[byte / 16], hex[byte % 16], '>'});
  types.resize(tokens.size(), GgufTokenType::byte);

  const std::string space{space_mark};
  tokens.push_back(space);
  for (char c = '!'; c <= '~'; ++c) tokens.emplace_back(1, c);
  for (std::uint32_t number = 1; tokens.size() < size; ++number) {
    std::string word;
    for (std::uint32_t rest = number; rest > 0; rest = (rest - 1) / 26) {
      word += static_cast<char>('a' + (rest - 1) % 26);
    }
    tokens.push_back(space + word);
    if (word.size() > 1) tokens.push_back(word);
  }
  tokens.resize(size);
  types.resize(size, GgufTokenType::normal);
  std::vector<float> scores(size);
  for (std::uint32_t id = 0; id < size; ++id) scores[id] = -static_cast<float>(id);

  metadata.set("tokenizer.ggml.model", "llama");
  metadata.set("tokenizer.ggml.tokens", std::move(tokens));
  metadata.set("tokenizer.ggml.scores", std::move(scores));
  metadata.set("tokenizer.ggml.token_type", std::move(types));
  metadata.set("tokenizer.ggml.unknown_token_id", std::uint32_t{0});
  metadata.set("tokenizer.ggml.bos_token_id", std::uint32_t{1});
  metadata.set("tokenizer.ggml.eos_token_id", std::uint32_t{2});
  metadata.set("tokenizer.ggml.add_bos_token", true);
}

}  // namespace ntx::detail
