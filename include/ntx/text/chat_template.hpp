// A conversation as a prompt, through a model's Jinja template. It needs nlohmann/json.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ntx/text/jinja/evaluator.hpp"
#include "ntx/text/jinja/json_reader.hpp"
#include "ntx/text/jinja/parser.hpp"
#include "ntx/text/message.hpp"
#include "ntx/text/tokenizer.hpp"

namespace ntx {

struct ChatOptions {
  /// Ends with the start of the assistant's next turn.
  bool add_generation_prompt = true;
  /// Null or an object: more variables for the template, such as `enable_thinking`.
  nlohmann::ordered_json variables;
  /// What the template's `strftime_now` shows, in local time. By default the present.
  std::optional<std::chrono::system_clock::time_point> now;
};

namespace detail {

/// The size of a caller's variables as input. Throws a UsageError if a template cannot be given them.
inline std::uint64_t checked_chat_variables(const nlohmann::ordered_json& variables) {
  constexpr std::size_t most = 256;
  if (variables.is_null()) return 0;
  if (!variables.is_object() || variables.size() > most) {
    throw UsageError{concat("a chat template's variables must be an object with up to ", most, " keys")};
  }
  for (const char* const own : {"messages", "bos_token", "eos_token"}) {
    if (variables.contains(own)) throw UsageError{concat("a chat template's variables cannot replace '", own, "'")};
  }
  return jinja::checked_size(variables);
}

}  // namespace detail

/// Refers to the tokenizer, which must outlive it. Threads may share it.
class ChatTemplate {
 public:
  /// The model's own. Throws FormatError if it has none.
  explicit ChatTemplate(const Tokenizer& tokenizer) : ChatTemplate{tokenizer, own_source(tokenizer)} {}

  /// Throws a FormatError that names the line for bad syntax.
  ChatTemplate(const Tokenizer& tokenizer, std::string_view source)
      : tokenizer_{&tokenizer},
        program_{std::make_shared<const detail::jinja::Block>(detail::jinja::Parser::parse(source))} {}

  /// The prompt as text, which no longer tells the template's control tokens from a message's: give a model what
  /// encode() returns. Throws UsageError if the template refuses the conversation, and FormatError if it is faulty or
  /// passes a limit.
  std::string render(std::span<const Message> messages, const ChatOptions& options = {}) const {
    const detail::jinja::Meter meter{input_size(messages, options)};
    return std::string{run(messages, options).view()};
  }

  /// The prompt as tokens. Only the template's own text becomes control tokens. It starts with one BOS if the model
  /// uses one, whether or not the template prints it, and gets no EOS. Throws as render() does.
  std::vector<Token> encode(std::span<const Message> messages, const ChatOptions& options = {}) const {
    const detail::jinja::Meter meter{input_size(messages, options)};
    const Text text = run(messages, options);
    std::vector<Token> tokens = tokenizer_->encode_guarded(
        text.view(), [&](std::size_t begin, std::size_t count) { return text.origin(begin, count) == Origin::source; });
    start_with_one_bos(tokens);
    return tokens;
  }

 private:
  using Origin = detail::jinja::Origin;
  using Text = detail::jinja::Text;
  using Value = detail::jinja::Value;

  static std::string_view own_source(const Tokenizer& tokenizer) {
    if (tokenizer.chat_template().empty()) {
      throw FormatError{"the model has no chat template (tokenizer.chat_template), so it may not be made for chat"};
    }
    return tokenizer.chat_template();
  }

  static std::uint64_t input_size(std::span<const Message> messages, const ChatOptions& options) {
    if (messages.empty()) throw UsageError{"a conversation needs at least one message"};
    std::uint64_t size = detail::checked_chat_variables(options.variables);
    for (const auto& [role, content] : messages) size += 3 * detail::jinja::value_weight + role.size() + content.size();
    return size;
  }

  static Value to_value(std::span<const Message> messages) {
    const Value role_key = Text{"role"};
    const Value content_key = Text{"content"};
    detail::jinja::List list;
    for (const auto& [role, content] : messages) {
      // Templates such as Phi's spell a control token as '<|' + role + '|>'. These four words can forge nothing else.
      const bool is_usual = role == "system" || role == "user" || role == "assistant" || role == "tool";
      list.items.emplace_back(detail::jinja::Dict{{{role_key, Text{role, is_usual ? Origin::source : Origin::caller}},
                                                   {content_key, Text{content, Origin::caller}}}});
    }
    return list;
  }

  Text spelling(std::optional<Token> token) const { return Text{token ? tokenizer_->spelling(*token) : ""}; }

  /// With the variables that transformers gives.
  Text run(std::span<const Message> messages, const ChatOptions& options) const {
    using Clock = std::chrono::system_clock;
    detail::jinja::Evaluator evaluator{Clock::to_time_t(options.now.value_or(Clock::now()))};
    detail::jinja::Scope& globals = evaluator.globals();
    globals.set("messages", to_value(messages));
    globals.set("add_generation_prompt", options.add_generation_prompt);
    globals.set("bos_token", spelling(tokenizer_->bos()));
    globals.set("eos_token", spelling(tokenizer_->eos()));
    globals.set("tools", detail::jinja::None{});
    globals.set("documents", detail::jinja::None{});
    for (auto entry = options.variables.begin(); entry != options.variables.end(); ++entry) {
      globals.set(entry.key(), detail::jinja::from_json(*entry));
    }
    return evaluator.render(*program_);
  }

  /// Blank lines before a printed BOS go too. Later ones stay, since Llama 2 starts every exchange with one.
  void start_with_one_bos(std::vector<Token>& tokens) const {
    const std::optional<Token> bos = tokenizer_->bos();
    if (!bos) return;
    auto past_printed = tokens.begin();
    for (auto token = tokens.begin(); token != tokens.end(); ++token) {
      if (*token == *bos) {
        past_printed = token + 1;
      } else if (tokenizer_->spelling(*token).find_first_not_of(" \t\n") != std::string_view::npos) {
        break;
      }
    }
    if (past_printed == tokens.begin() && !tokenizer_->adds_bos()) return;
    tokens.insert(tokens.erase(tokens.begin(), past_printed), *bos);
  }

  const Tokenizer* tokenizer_;
  std::shared_ptr<const detail::jinja::Block> program_;
};

}  // namespace ntx
