// Which grammar holds where in a model's turn: none in the reasoning, one for the answer, and one for each tool call.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ntx/decode/grammar.hpp"
#include "ntx/text/reply_reader.hpp"
#include "xgrammar.hpp"

namespace ntx::detail::grammar {

struct TurnRules {
  std::string answer;  ///< Empty if the answer is free. It also allows the calls that may stand in its place.
  std::string calls;   ///< From an opener's marker on. Empty without tools, or where `answer` has them.
  const calls::Syntax* syntax = nullptr;
  bool has_one_call = false;
  std::vector<Token> opening;  ///< The start of a call, with which the prompt ends.
};

class TurnFilter final : public TokenFilter {
 public:
  TurnFilter(const TurnRules& rules, const Tokenizer& tokenizer, std::span<const Token> prompt, bool may_reason)
      : tokenizer_{tokenizer},
        compiler_{GrammarCompiler::of(tokenizer)},
        syntax_{rules.syntax},
        splitter_{tokenizer, prompt.first(prompt.size() - std::min(prompt.size(), rules.opening.size()))},
        may_reason_{may_reason && rules.opening.empty()},
        has_one_call_{rules.has_one_call},
        is_forced_{!rules.opening.empty()},
        mask_(compiler_.text_tokens().size()) {
    if (!rules.answer.empty()) answer_ = std::make_unique<xgrammar::GrammarMatcher>(compiler_.compile(rules.answer));
    if (!rules.calls.empty()) calls_ = std::make_unique<xgrammar::CompiledGrammar>(compiler_.compile(rules.calls));
    if (syntax_ != nullptr) find_markers();
    for (const Token token : rules.opening) take(token);
  }

  bool restricts() const override { return must_end_ || is_bound_ || answer_; }

  std::span<const std::uint32_t> allowed() override {
    if (has_mask_) return mask_;
    if (must_end_) {
      std::ranges::fill(mask_, 0);
      set(tokenizer_.end_tokens(), true);
    } else if (is_bound_) {
      mask_call();
    } else if (splitter_.in_answer()) {
      mask_answer();
    } else {
      std::ranges::fill(mask_, ~0U);
      set(tokenizer_.end_tokens(), false);  // An answer is still owed.
    }
    if (is_after_ed_) set(compiler_.surrogate_tails(), false);
    if (std::ranges::all_of(mask_, [](std::uint32_t word) { return word == 0; }))
      throw Error{"the grammar allows no token here, and the text cannot end"};
    has_mask_ = true;
    return mask_;
  }

  std::vector<Token> forced(std::size_t most) override {
    xgrammar::GrammarMatcher* const matcher = is_bound_ ? call_.get() : splitter_.in_answer() ? answer_.get() : nullptr;
    std::vector<Token> tokens;
    if (must_end_ || matcher == nullptr || has_choice(*matcher)) return tokens;
    try {
      std::vector<std::uint32_t> ahead;
      for (std::span<const std::uint32_t> mask = allowed(); tokens.size() < most; mask = ahead) {
        const std::optional<Token> token = matcher->IsCompleted() ? std::nullopt : only_text(mask);
        if (!token || !matcher->AcceptToken(*token)) break;
        tokens.push_back(*token);
        ahead.resize(mask_.size());
        fill_mask(*matcher, ahead);
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): sampling meets it again, and fails only this request.
    }
    if (!tokens.empty()) matcher->Rollback(static_cast<int>(tokens.size()));
    return tokens;
  }

  void take(Token token) override {
    has_mask_ = false;
    is_after_ed_ = tokenizer_.spelling(token).ends_with('\xED');
    if (tokenizer_.is_end(token)) {  // Only a text that ignores its end goes on.
      answer_.reset();
      call_.reset();
      must_end_ = is_bound_ = false;
    } else if (is_bound_) {
      take_in_call(token);
    } else {
      const bool was_in_answer = splitter_.in_answer();
      const bool is_marker = splitter_.push(token).is_hidden && role_of(token);
      if (is_marker) padding_left_ = role_of(token) == Role::closes ? most_padding : 0;
      if (is_marker) may_reason_ = false;
      if (answer_ && was_in_answer && !is_marker) take_in_answer(token);
      if (calls_ && (syntax_->is_in_header ? splitter_.in_header() : was_in_answer && !is_marker)) watch(token);
    }
  }

 private:
  using Role = ReasoningMarker::Role;

  static constexpr int most_padding = 2;

  struct Marker {
    Token token;
    bool opens;
  };

  void find_markers() {
    const auto add = [&](std::string_view name, bool opens) {
      if (const std::optional<Token> token = marker_token(tokenizer_, name)) markers_.push_back({*token, opens});
    };
    for (const calls::Opener& opener : syntax_->openers) add(opener.marker, true);
    for (const std::string_view name : syntax_->inner_markers) add(name, false);
  }

  std::optional<Role> role_of(Token token) const {
    const std::span<const ReasoningMarker> markers = tokenizer_.reasoning_markers();
    const auto found = std::ranges::find(markers, token, &ReasoningMarker::token);
    return found == markers.end() ? std::nullopt : std::optional{found->role};
  }

  bool opens_calls(Token token) const {
    return std::ranges::any_of(markers_, [&](const Marker& one) { return one.opens && one.token == token; });
  }

  bool is_set(Token token) const { return (mask_[token / 32] >> (token % 32)) % 2 != 0; }

  void set(std::span<const Token> tokens, bool value) {
    for (const Token token : tokens) set_bit(mask_, token, value);
  }

  /// Whether two of some common bytes may both come next. That spares a mask here, where the device would wait for it.
  static bool has_choice(xgrammar::GrammarMatcher& matcher) {
    int found = 0;
    for (const char byte : std::string_view{" \"\n,01et"}) {
      if (!matcher.AcceptString({byte})) continue;
      matcher.Rollback(1);
      if (++found == 2) return true;
    }
    return false;
  }

  /// The longest token of a mask whose others all spell a start of it.
  std::optional<Token> only_text(std::span<const std::uint32_t> mask) const {
    std::optional<Token> longest;
    for (std::size_t word = 0; word < mask.size(); ++word) {
      for (std::uint32_t bits = mask[word]; bits != 0; bits &= bits - 1) {
        const auto token = static_cast<Token>(32 * word + std::countr_zero(bits));
        if (std::cmp_greater_equal(token, tokenizer_.size())) break;
        const std::string_view known = longest ? tokenizer_.spelling(*longest) : std::string_view{};
        if (known.starts_with(tokenizer_.spelling(token))) continue;
        if (!tokenizer_.spelling(token).starts_with(known)) return std::nullopt;
        longest = token;
      }
    }
    return longest;
  }

  void mask_answer() {
    fill_mask(*answer_, mask_);
    // An opener within the answer would be read as a call.
    std::vector<Token> kept;
    for (const Marker& marker : markers_) {
      if (is_set(marker.token) && (has_called_ || (marker.opens && !has_text_))) kept.push_back(marker.token);
      set_bit(mask_, marker.token, false);
    }
    std::ranges::transform(mask_, compiler_.text_tokens(), mask_.begin(), std::bit_and{});
    set(kept, true);
    set(tokenizer_.end_tokens(), answer_->IsCompleted());
    if (has_begun_) return;
    if (padding_left_ > 0) set(compiler_.line_feeds(), true);  // The splitter drops them.
    for (const auto [token, role] : tokenizer_.reasoning_markers()) {
      if (may_reason_ && (role == Role::opens || role == Role::opens_channel)) set_bit(mask_, token, true);
    }
  }

  void take_in_answer(Token token) {
    const std::span<const Token> line_feeds = compiler_.line_feeds();
    if (!has_begun_ && padding_left_ > 0 && std::ranges::find(line_feeds, token) != line_feeds.end()) {
      --padding_left_;
      return;
    }
    answer_->AcceptToken(token);
    has_begun_ = true;
    has_called_ = has_called_ || opens_calls(token);
    has_text_ = has_text_ || !calls::after_blanks(tokenizer_.spelling(token)).empty();
  }

  void mask_call() {
    fill_mask(*call_, mask_);
    set(tokenizer_.end_tokens(), false);
    // Within the arguments, a marker of Harmony's would end the message.
    if (!syntax_->is_in_header || splitter_.in_header()) return;
    for (const ReasoningMarker& marker : tokenizer_.reasoning_markers()) set_bit(mask_, marker.token, false);
  }

  void take_in_call(Token token) {
    if (syntax_->is_in_header) splitter_.push(token);
    call_->AcceptToken(token);
    if (call_->IsCompleted()) end_call();
  }

  void end_call() {
    must_end_ = has_one_call_ || answer_;
    is_bound_ = false;
    has_text_ = true;
    call_.reset();
    text_.clear();
  }

  /// Looks for a call in free text. A marker may also be a word of an answer about tools, and JSON may be an answer
  /// too, so the grammar first only follows the text. It binds once that can be nothing but a call.
  void watch(Token token) {
    const std::string_view spelling = tokenizer_.spelling(token);
    if (opens_calls(token)) {
      begin_call("", syntax_->openers.front().next.empty() || is_forced_);
    } else if (call_ && call_->AcceptToken(token)) {
      text_ += spelling;
    } else {
      call_.reset();
      if (text_.size() > longest_opener) text_.erase(0, text_.size() - longest_opener);
      text_ += spelling;
      find_spelled_opener(spelling.size());
    }
    has_text_ = has_text_ || !calls::after_blanks(spelling).empty();
    if (!call_) return;
    const std::string_view text = calls::after_blanks(text_);
    is_bound_ = is_bound_ || (is_bare_ ? calls::has(text, bare_proof()) : !text.empty());
    if (call_->IsCompleted()) end_call();
  }

  /// The `fresh` bytes at the end of text_ are the last token's.
  void find_spelled_opener(std::size_t fresh) {
    const auto find = [&](std::string_view word) {
      return text_.find(word, text_.size() - std::min(text_.size(), fresh + word.size() - 1));
    };
    if (syntax_->is_in_header) {
      constexpr std::string_view recipient = calls::harmony_recipient.substr(0, calls::harmony_recipient.size() - 1);
      if (const std::size_t at = find(recipient); at != calls::npos)
        begin_call(text_.substr(at + recipient.size()), true);
      return;
    }
    for (const calls::Opener& opener : syntax_->openers) {
      const bool is_bare = opener.marker.empty();
      const bool at_start = opener.place == calls::Opener::Place::answer_start;
      const std::size_t at = at_start ? (has_text_ ? calls::npos : text_.find_first_not_of(calls::blanks))
                                      : find(is_bare ? opener.next : opener.marker);
      if (at == calls::npos || marker_token(tokenizer_, opener.marker)) continue;
      if (opener.place == calls::Opener::Place::line_start && at > 0 && text_[at - 1] != '\n') continue;
      if (begin_call(text_.substr(at + opener.marker.size()), is_forced_, is_bare)) return;
    }
  }

  /// What a call without a marker has shown by the time that it is sure to be one.
  std::string_view bare_proof() const {
    return syntax_->frame.notation == calls::Notation::xml ? syntax_->openers.front().next : syntax_->after_name;
  }

  /// False unless a call can start with `text`.
  bool begin_call(std::string text, bool binds, bool is_bare = false) {
    auto call = std::make_unique<xgrammar::GrammarMatcher>(*calls_);
    if (!text.empty() && !call->AcceptString(text)) return false;
    call_ = std::move(call);
    text_ = std::move(text);
    is_bound_ = binds;
    is_bare_ = is_bare;
    is_forced_ = false;
    return true;
  }

  static constexpr std::size_t longest_opener = 32;

  const Tokenizer& tokenizer_;
  GrammarCompiler& compiler_;
  const calls::Syntax* syntax_;
  std::vector<Marker> markers_;
  ReasoningSplitter splitter_;
  bool may_reason_;
  bool has_one_call_;
  bool is_forced_;  // The prompt has opened a call.
  bool must_end_ = false;
  bool has_text_ = false;
  bool is_after_ed_ = false;
  std::vector<std::uint32_t> mask_;
  bool has_mask_ = false;  // For the next token.

  std::unique_ptr<xgrammar::GrammarMatcher> answer_;
  bool has_begun_ = false;
  bool has_called_ = false;  // In the answer's place.
  int padding_left_ = 0;

  std::unique_ptr<xgrammar::CompiledGrammar> calls_;
  std::unique_ptr<xgrammar::GrammarMatcher> call_;
  bool is_bound_ = false;
  bool is_bare_ = false;
  std::string text_;  // The call's until it is bound, or else the latest.
};

}  // namespace ntx::detail::grammar
