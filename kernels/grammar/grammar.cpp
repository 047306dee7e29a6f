#include "ntx/decode/grammar.hpp"

#include "call_rules.hpp"
#include "latest.hpp"
#include "ntx/core/json_size.hpp"
#include "ntx/core/json_width.hpp"
#include "turn_filter.hpp"

namespace ntx {
namespace {

using namespace detail::grammar;

constexpr std::size_t most_depth = 64;
constexpr std::size_t most_rules = 4096;

class RuleConstraint final : public detail::Constraint {
 public:
  /// `value` names the rule for the JSON, if the rules come from a schema.
  explicit RuleConstraint(TurnRules rules, std::string value = {})
      : rules_{std::move(rules)}, value_{std::move(value)} {}

  std::unique_ptr<detail::TokenFilter> start(const Tokenizer& tokenizer, std::span<const Token> prompt,
                                             bool may_reason) const override {
    return std::make_unique<TurnFilter>(rules_, tokenizer, prompt, may_reason);
  }
  std::string_view rules() const override { return rules_.answer; }

  /// The answer's rules, with `calls` as another way to make it.
  std::string rules_or(const std::string& calls) const {
    if (value_.empty()) throw UsageError{"a GBNF grammar cannot be combined with tools; use a JSON schema"};
    return rules_.answer.substr(0, rules_.answer.rfind("root ::= ")) + "root ::= " + value_ + " | " + calls + '\n';
  }

 private:
  TurnRules rules_;
  std::string value_;
};

void check_size(std::string_view text) {
  if (text.size() > Grammar::most_bytes)
    throw UsageError{util::concat("has more than ", Grammar::most_bytes >> 10, " KiB")};
  if (text.find('\0') != std::string_view::npos) throw UsageError{"has a zero byte"};
}

Json parse_schema(std::string_view text) try {
  check_size(text);
  if (util::JsonSize{text}.depth > most_depth)
    throw UsageError{util::concat("nests more than ", most_depth, " levels deep")};
  if (util::has_wide_object(text)) throw UsageError{"has an object with too many keys"};
  return Json::parse(text);
} catch (const Json::exception& error) {
  throw UsageError{"is not valid JSON: " + util::escape_controls(std::string_view{error.what()}.substr(0, 200))};
}

/// xgrammar lacks llama.cpp's dot, and keeps some names for its constants and macros, which have no limits.
std::string from_gbnf(std::string_view grammar) {
  std::string rules;
  for (std::size_t count = 0; !grammar.empty();) {
    // The cost of a chain of rules is quadratic.
    if (grammar.starts_with("::=") && ++count > most_rules)
      throw UsageError{util::concat("has more than ", most_rules, " rules")};
    const std::string_view word = grammar.substr(0, word_size(grammar));
    const bool may_be_reserved = word == "true" || word == "false" || (word[0] >= 'A' && word[0] <= 'Z');
    rules.append(word == "." ? "[^]" : word).append(may_be_reserved ? "_" : "");
    grammar.remove_prefix(word.size());
  }
  return rules;
}

}  // namespace

Grammar Grammar::json_schema(std::string_view schema) try {
  static Latest<Grammar> latest;
  if (const std::optional<Grammar> known = latest.find(schema)) return *known;
  const Json root = parse_schema(schema);
  Rules rules{"a"};
  ScalarRules scalars{rules, {}};
  const std::string name = SchemaRules{rules, scalars, root, true}.value();
  check_rules(rules.text() + "root ::= " + name);
  // SentencePiece models start with a space.
  const std::string value = R"(" "? )" + name;
  rules.define("root", value);
  return latest.keep(schema, Grammar{std::make_shared<RuleConstraint>(TurnRules{rules.text()}, value)});
} catch (const UsageError& error) {
  throw UsageError{util::concat("the JSON schema ", error.what())};
}

Grammar Grammar::gbnf(std::string_view grammar) try {
  static Latest<Grammar> latest;
  if (const std::optional<Grammar> known = latest.find(grammar)) return *known;
  check_size(grammar);
  TurnRules rules{from_gbnf(grammar)};
  check_rules(rules.answer);
  return latest.keep(grammar, Grammar{std::make_shared<RuleConstraint>(std::move(rules))});
} catch (const UsageError& error) {
  throw UsageError{util::concat("the grammar ", error.what())};
}

Grammar detail::turn_grammar(const Tokenizer& tokenizer, const Grammar& answer, const calls::Syntax& syntax,
                             std::string_view tools, const ToolChoice& choice, std::span<const Token> opening) {
  CallRules call_rules{tokenizer, syntax};
  const std::string calls = call_rules.write(Json::parse(tools), choice);
  const bool has_one_call = !choice.parallel || (syntax.has_one_call_a_message && !syntax.is_in_header);
  TurnRules rules{.syntax = &syntax, .has_one_call = has_one_call, .opening = {opening.begin(), opening.end()}};
  if (answer && !choice.is_forced() && !syntax.is_in_header) {
    const std::string call = call_rules.marker(syntax.openers.front().marker) + " calls";
    const std::string more = has_one_call || syntax.frame.is_list ? "" : " (ws " + call + ")*";
    rules.answer = calls + dynamic_cast<const RuleConstraint&>(*answer.constraint()).rules_or(call + more);
  } else {
    if (!choice.is_forced()) rules.answer = answer.rules();
    rules.calls = calls + "root ::= calls\n";
  }
  return Grammar{std::make_shared<RuleConstraint>(std::move(rules))};
}

}  // namespace ntx
