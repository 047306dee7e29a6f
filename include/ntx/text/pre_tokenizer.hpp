// Cuts text into the words that BPE merges one by one, as `tokenizer.ggml.pre` says.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "ntx/text/pattern.hpp"
#include "ntx/text/utf8.hpp"

namespace ntx::detail {

/// What a value of `pre` stands for.
struct PreTokenizerRules {
  std::vector<std::string_view> names;
  std::vector<std::string> patterns;  ///< Each cuts up the pieces that the one before it left.
  bool keeps_known_words = false;     ///< A word that is a token is not merged, which might give other tokens.
  bool adds_bos = false;              ///< Unless the metadata says.
};

inline std::vector<PreTokenizerRules> known_pre_tokenizers() {
  // Unicode's White_Space. PCRE2's \s takes U+180E as well.
  const std::string blanks = R"(\t-\r\x{85}\p{Z})";
  const std::string blank = "[" + blanks + "]";
  const std::string symbols = R"( ?[^\p{L}\p{N})" + blanks + "]+";
  const std::string spaces = blank + "+(?![^" + blanks + "])|" + blank + "+";
  const std::string lines_or_spaces = blank + R"(*[\r\n]|)" + spaces;
  const std::string contraction = "'(?:[stmd]|re|ve|ll)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";

  const std::string gpt2 = contraction + R"(| ?\p{L}+| ?\p{N}+|)" + symbols + "|" + spaces;
  const auto gpt4_with = [&](const char* number) {
    return "(?i:" + contraction + ")|" + lead + R"(\p{L}+|)" + number + "|" + symbols + R"([\r\n]*|)" + lines_or_spaces;
  };
  const std::string tekken = lead + upper + "*" + lower + "+|" + lead + upper + "+" + lower + R"(*|\p{N}|)" + symbols +
                             R"([\r\n/]*|)" + lines_or_spaces;
  return {
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {gpt4_with(R"(\p{N}{1,3})")},
       .keeps_known_words = true,
       .adds_bos = true},
      {.names = {"qwen2"}, .patterns = {gpt4_with(R"(\p{N})")}},
      {.names = {"tekken"}, .patterns = {tekken}, .keeps_known_words = true, .adds_bos = true},
      {.names = {"gpt-2"}, .patterns = {gpt2}},
      {.names = {"smollm", "starcoder"}, .patterns = {R"(\p{N})", gpt2}},
      {.names = {"default"}, .patterns = {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}},
  };
}

class PreTokenizer {
 public:
  explicit PreTokenizer(const PreTokenizerRules& rules) : patterns_(rules.patterns.begin(), rules.patterns.end()) {}

  /// Calls `emit(word)` for words that are not empty and together make up `text`. Invalid UTF-8 forms words of its own.
  template <class Emit>
  void split(std::string_view text, const Emit& emit) const {
    Pattern::Scratch scratch;
    while (!text.empty()) {
      std::size_t bytes = valid_utf8_bytes(text);
      if (bytes > 0) {
        split_valid(text.substr(0, bytes), 0, scratch, emit);
      } else {
        while (bytes < text.size() && !first_character(text.substr(bytes)).whole()) ++bytes;
        emit(text.substr(0, bytes));
      }
      text.remove_prefix(bytes);
    }
  }

 private:
  template <class Emit>
  void split_valid(std::string_view text, std::size_t level, Pattern::Scratch& scratch, const Emit& emit) const {
    if (level == patterns_.size()) return emit(text);
    while (!text.empty()) {
      const auto [begin, end] = patterns_[level].find(text, scratch).value_or(Pattern::Match{0, text.size()});
      if (begin > 0) split_valid(text.substr(0, begin), level + 1, scratch, emit);
      split_valid(text.substr(begin, end - begin), level + 1, scratch, emit);
      text.remove_prefix(end);
    }
  }

  std::vector<Pattern> patterns_;
};

}  // namespace ntx::detail
