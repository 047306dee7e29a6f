// A grammar for tests that needs no xgrammar, and suits a model with random weights.
#pragma once

#include <memory>
#include <vector>

#include "ntx/decode/grammar.hpp"

namespace ntx::test {

/// Allows two tokens, and at every fourth place a third of the vocabulary.
class Sieve final : public detail::TokenFilter, public detail::Constraint {
 public:
  explicit Sieve(int vocabulary) : vocabulary_{vocabulary} {}

  bool restricts() const override { return true; }
  std::span<const std::uint32_t> allowed() override {
    mask_.assign((vocabulary_ + 31) / 32, 0);
    for (int token = step_at(taken_); token < vocabulary_; token += step_at(taken_))
      mask_[token / 32] |= 1U << token % 32;
    return mask_;
  }
  void take(Token /*token*/) override { ++taken_; }
  std::vector<Token> forced(std::size_t /*most*/) override { return {}; }
  std::unique_ptr<TokenFilter> start(const Tokenizer& /*tokenizer*/, std::span<const Token> /*prompt*/,
                                     bool /*may_reason*/) const override {
    return std::make_unique<Sieve>(vocabulary_);
  }
  std::string_view rules() const override { return "sieve"; }

  /// The allowed tokens are its multiples.
  int step_at(std::size_t place) const { return place % 4 == 3 ? 3 : vocabulary_ / 2 - 1; }

 private:
  int vocabulary_;
  std::vector<std::uint32_t> mask_;
  std::size_t taken_ = 0;
};

}  // namespace ntx::test
