// All that ntx uses of xgrammar. What that library would pass over with a warning is a UsageError here.
#pragma once

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "latest.hpp"
#include "ntx/text/tokenizer.hpp"

namespace ntx::detail {

/// One for each vocabulary. It keeps the latest grammars, with the masks that have been computed for them.
class GrammarCompiler {
 public:
  static GrammarCompiler& of(const Tokenizer& tokenizer);

  explicit GrammarCompiler(const Tokenizer& tokenizer);

  xgrammar::CompiledGrammar compile(const std::string& rules);

  /// The mask of the tokens that show in an answer as they are spelled.
  std::span<const std::uint32_t> text_tokens() const { return text_tokens_; }
  /// The tokens of nothing but line feeds.
  std::span<const Token> line_feeds() const { return line_feeds_; }
  /// Those that would make a surrogate after the byte ED, which xgrammar's character classes allow.
  std::span<const Token> surrogate_tails() const { return surrogate_tails_; }

 private:
  xgrammar::GrammarCompiler compiler_;
  grammar::Latest<xgrammar::CompiledGrammar> latest_;
  std::vector<std::uint32_t> text_tokens_;
  std::vector<Token> line_feeds_;
  std::vector<Token> surrogate_tails_;
};

namespace grammar {

inline void set_bit(std::span<std::uint32_t> mask, Token token, bool value) {
  const std::uint32_t bit = 1U << (token % 32);
  mask[token / 32] = value ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

/// Finds a grammar's faults before there is a vocabulary.
void check_rules(const std::string& rules);

/// For a schema of numbers.
std::string rules_of_range(const std::string& schema);

void fill_mask(xgrammar::GrammarMatcher& matcher, std::span<std::uint32_t> mask);

}  // namespace grammar
}  // namespace ntx::detail
