// A parser's place among a template's words.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "ntx/text/jinja/lexer.hpp"

namespace ntx::detail::jinja {

/// Reads no further than it is asked to, so that the first fault is the one that is reported.
class Words {
 public:
  explicit Words(std::string_view source) : lexer_{source} {}

  int line() const { return lexer_.line(); }

  const Word& peek() {
    if (!next_) next_ = lexer_.next();
    return *next_;
  }

  Word take() {
    Word word = peek();
    next_.reset();
    return word;
  }

  bool at(Word::Kind kind) { return peek().kind == kind; }
  /// For a name or a sign.
  bool at(std::string_view text) { return (at(Word::Kind::name) || at(Word::Kind::sign)) && peek().text == text; }

  bool skip(std::string_view text) {
    const bool found = at(text);
    if (found) take();
    return found;
  }

  void expect(std::string_view text) {
    if (!skip(text)) unexpected("'" + std::string{text} + "'");
  }

  std::string name() {
    if (!at(Word::Kind::name)) unexpected("a name");
    return take().text;
  }

  void close() {
    if (!at(Word::Kind::close)) unexpected("the end of the tag");
    take();
  }

  [[noreturn]] void unexpected(std::string_view wanted) {
    if (at(Word::Kind::end)) fail({"expected ", wanted, ", but the template ends"});
    fail({"expected ", wanted, ", but found '", peek().text, "'"});
  }

 private:
  Lexer lexer_;
  std::optional<Word> next_;
};

}  // namespace ntx::detail::jinja
