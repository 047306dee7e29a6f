// Byte-level BPE: the tokenizer that GGUF calls "gpt2".
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ntx/gguf/metadata.hpp"
#include "ntx/text/hash_index.hpp"
#include "ntx/text/pair_merger.hpp"
#include "ntx/text/pre_tokenizer.hpp"
#include "ntx/text/spelling.hpp"
#include "ntx/text/vocabulary.hpp"

namespace ntx::detail {

class Bpe {
 public:
  static constexpr const char* pre_key = "tokenizer.ggml.pre";

  /// The name of the pre-tokenizer, which old files lack: then it is empty.
  static std::string read_pre(const gguf::Metadata& metadata) {
    return metadata.find<std::string>(pre_key).value_or("");
  }

  Bpe(const gguf::Metadata& metadata, const Vocabulary& vocabulary)
      : rules_{read_rules(metadata)}, pre_tokenizer_{rules_}, index_{read_merges(metadata).size()} {
    const std::span<const std::string> merges = read_merges(metadata);
    pairs_.reserve(merges.size());
    std::string scratch;
    for (const std::string& merge : merges) {
      const Pair pair = parse(merge, vocabulary, scratch);
      if (pair.left == no_token || pair.right == no_token || pair.joined == no_token) {
        metadata.fail(merges_key, concat("merge ", pairs_.size(), " ('", printable(merge),
                                         "') does not join two tokens into a third"));
      }
      std::int32_t& rank = index_.slot(key(pair.left, pair.right), has_key(pair.left, pair.right));
      if (rank == HashIndex::absent) rank = static_cast<std::int32_t>(pairs_.size());
      pairs_.push_back(pair);
    }
  }

  bool adds_bos_by_default() const { return rules_.adds_bos; }
  static bool adds_space() { return false; }

  /// Appends the tokens of a text without special tokens. Bytes that the vocabulary lacks are left out.
  void encode(std::string_view text, const Vocabulary& vocabulary, std::vector<Token>& out) const {
    const auto first_byte = [&](std::string_view rest) {
      return Symbol{rest.substr(0, 1), vocabulary.find_byte(rest[0])};
    };
    const auto join = [&](Token left, Token right, std::string_view /*bytes*/) {
      const std::int32_t rank = index_.find(key(left, right), has_key(left, right));
      return rank == HashIndex::absent ? Merge{} : Merge{static_cast<std::uint32_t>(rank), pairs_[rank].joined};
    };
    const auto emit = [&](const Symbol& symbol) {
      if (symbol.token != no_token) out.push_back(symbol.token);
    };
    PairMerger merger;
    pre_tokenizer_.split(text, [&](std::string_view word) {
      const Token known = rules_.keeps_known_words ? vocabulary.find(word) : no_token;
      if (known != no_token) {
        out.push_back(known);
      } else {
        merger.merge(word, first_byte, join, emit);
      }
    });
  }

 private:
  static constexpr const char* merges_key = "tokenizer.ggml.merges";

  struct Pair {
    Token left = no_token;
    Token right = no_token;
    Token joined = no_token;
  };

  struct HasKey {
    std::span<const Pair> pairs;
    Token left;
    Token right;

    bool operator()(std::int32_t rank) const { return pairs[rank].left == left && pairs[rank].right == right; }
  };

  static std::uint64_t key(Token left, Token right) {
    return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
  }
  HasKey has_key(Token left, Token right) const { return {pairs_, left, right}; }

  static PreTokenizerRules read_rules(const gguf::Metadata& metadata) {
    const std::string stated = read_pre(metadata);
    const std::string name = stated.empty() ? "default" : stated;
    std::string supported;
    for (const PreTokenizerRules& rules : known_pre_tokenizers()) {
      if (std::ranges::find(rules.names, name) != rules.names.end()) return rules;
      supported.append(supported.empty() ? "" : ", ").append(rules.names.front());
    }
    metadata.fail(pre_key, concat("the pre-tokenizer '", printable(name), "' is not supported; ntx has ", supported));
  }

  static std::span<const std::string> read_merges(const gguf::Metadata& metadata) {
    const std::span<const std::string> merges = metadata.array<std::string>(merges_key);
    if (merges.size() > Vocabulary::most_merges)
      metadata.fail(merges_key, concat("has more than ", Vocabulary::most_merges, " entries"));
    return merges;
  }

  /// A merge is written as its two tokens with a space between them.
  static Pair parse(std::string_view merge, const Vocabulary& vocabulary, std::string& scratch) {
    const std::size_t space = merge.find(' ');
    scratch.clear();
    if (space == std::string_view::npos || !append_unmapped(scratch, merge.substr(0, space))) return {};
    const std::size_t left_bytes = scratch.size();
    if (!append_unmapped(scratch, merge.substr(space + 1))) return {};
    const std::string_view joined = scratch;
    return {vocabulary.find(joined.substr(0, left_bytes)), vocabulary.find(joined.substr(left_bytes)),
            vocabulary.find(joined)};
  }

  PreTokenizerRules rules_;
  PreTokenizer pre_tokenizer_;
  std::vector<Pair> pairs_;  // By rank.
  HashIndex index_;
};

}  // namespace ntx::detail
