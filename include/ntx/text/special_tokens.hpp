// Finds the tokens that are cut out of a text before the rest is merged.
#pragma once

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "ntx/text/vocabulary.hpp"

namespace ntx::detail {

/// A set of tokens to search for. One pass over a text serves them all, for models that have thousands.
class SpecialTokens {
 public:
  struct Found {
    std::size_t offset;  ///< The size of the text if there is none.
    Token token;
  };

  /// Takes the tokens whose kind is `wanted(kind)`.
  template <class Wanted>
  SpecialTokens(const Vocabulary& vocabulary, const Wanted& wanted) {
    for (Token token = 0; token < vocabulary.size(); ++token) {
      if (!wanted(vocabulary.kind(token))) continue;
      sorted_.push_back(token);
      first_bytes_.set(static_cast<unsigned char>(vocabulary.bytes(token)[0]));
    }
    const auto bytes = [&](Token token) { return vocabulary.bytes(token); };
    std::ranges::sort(sorted_, {}, [&](Token token) { return std::pair{bytes(token), token}; });
    sorted_.erase(std::ranges::unique(sorted_, {}, bytes).begin(), sorted_.end());
  }

  /// The leftmost one in `text` from `start` on for which `allowed(offset, token)`, and the longest of those there.
  template <class Allowed>
  Found find(std::string_view text, std::size_t start, const Vocabulary& vocabulary, const Allowed& allowed) const {
    for (std::size_t offset = start; offset < text.size(); ++offset) {
      if (!first_bytes_[static_cast<unsigned char>(text[offset])]) continue;
      const Token token =
          longest_prefix(text.substr(offset), vocabulary, [&](Token one) { return allowed(offset, one); });
      if (token != no_token) return {offset, token};
    }
    return {text.size(), no_token};
  }

 private:
  /// Walks the sorted tokens like a trie: each byte of the text narrows the range.
  template <class Allowed>
  Token longest_prefix(std::string_view text, const Vocabulary& vocabulary, const Allowed& allowed) const {
    Token longest = no_token;
    std::span<const Token> range = sorted_;
    for (std::size_t at = 0; at < text.size() && !range.empty(); ++at) {
      const auto byte_of = [&](Token token) { return static_cast<unsigned char>(vocabulary.bytes(token)[at]); };
      const auto same = std::ranges::equal_range(range, static_cast<unsigned char>(text[at]), {}, byte_of);
      range = {same.begin(), same.end()};
      if (!range.empty() && vocabulary.bytes(range.front()).size() == at + 1) {
        if (allowed(range.front())) longest = range.front();
        range = range.subspan(1);
      }
    }
    return longest;
  }

  std::vector<Token> sorted_;  // By their bytes, which all differ.
  std::bitset<256> first_bytes_;
};

}  // namespace ntx::detail
