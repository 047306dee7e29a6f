// One text that is being continued: its tokens, and when it ends.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ntx/decode/generation.hpp"
#include "ntx/decode/logprobs.hpp"
#include "ntx/decode/prompt.hpp"
#include "ntx/decode/sampler.hpp"
#include "ntx/text/reasoning_splitter.hpp"
#include "ntx/text/text_stream.hpp"

namespace ntx::detail {

class Continuation {
 public:
  /// Throws for options that are out of range.
  Continuation(const Tokenizer& tokenizer, std::span<const Token> prompt, const GenerateOptions& options,
               TextCallback on_text = {}, TextCallback on_reasoning = {})
      : tokenizer_{&tokenizer},
        sampler_{options.sampling, prompt.size()},
        splitter_{options.separate_reasoning ? ReasoningSplitter{tokenizer, prompt} : ReasoningSplitter{tokenizer}},
        stream_{options.stop},
        on_text_{std::move(on_text)},
        on_reasoning_{std::move(on_reasoning)},
        history_{prompt.begin(), prompt.end()},
        left_{options.max_tokens < 0 ? std::numeric_limits<std::size_t>::max()
                                     : static_cast<std::size_t>(options.max_tokens)},
        ignore_end_{options.ignore_end},
        logprobs_{options.logprobs},
        scores_prompt_{options.logprobs && options.score_prompt},
        finished_{left_ == 0},
        result_{.prompt_tokens = prompt.size()} {
    for (const auto [bias, token] : options.sampling.logit_bias) {
      if (token < 0 || static_cast<std::size_t>(token) >= tokenizer.size())
        throw UsageError{
            concat("the logit bias names token ", token, ", outside the vocabulary of ", tokenizer.size())};
    }
    if (options.grammar) filter_ = options.grammar.constraint()->start(tokenizer, prompt, options.separate_reasoning);
  }

  /// The prompt, and the output so far.
  std::span<const Token> history() const { return history_; }
  Sampler& sampler() { return sampler_; }
  std::size_t tokens_left() const { return left_; }
  bool finished() const { return finished_; }
  Generation& result() { return result_; }
  const Generation& result() const { return result_; }

  bool wants_logprobs() const { return logprobs_.has_value(); }

  /// Whether a grammar restricts the next token.
  bool is_constrained() const { return filter_ && filter_->restricts(); }
  /// TokenFilter::forced()
  std::vector<Token> forced_tokens(std::size_t most) {
    return is_constrained() ? filter_->forced(most) : std::vector<Token>{};
  }

  /// TokenFilter::allowed(), or empty if any token is.
  std::span<const std::uint32_t> allowed() {
    return is_constrained() ? filter_->allowed() : std::span<const std::uint32_t>{};
  }

  /// Sampler::best_needed() for the next token, and for those after up to `guesses` more, among those allowed.
  std::size_t best_needed(std::size_t guesses = 0) const {
    return logprobs_ ? std::numeric_limits<std::size_t>::max() : sampler_.best_needed(history_.size() + guesses);
  }

  /// The next token, for take().
  Token sample(std::span<const float> logits) {
    const Token token = sampler_.sample(logits, history_, allowed());
    if (logprobs_) result_.logprobs.push_back(logprobs_of(logits, token, *logprobs_));
    return token;
  }

  /// Whether some of the prompt's tokens have yet to be scored.
  bool is_scoring() const { return scores_prompt_ && result_.prompt_logprobs.size() + 1 < result_.prompt_tokens; }

  /// Takes the logits at a position of the prompt. Those of one that is computed again are ignored.
  void score_prompt(std::size_t position, std::span<const float> logits) {
    if (is_scoring() && position == result_.prompt_logprobs.size())
      result_.prompt_logprobs.push_back(logprobs_of(logits, history_[position + 1], logprobs_.value_or(0)));
  }

  /// The new tokens that the text shows in whole, which leaves out a stop string.
  std::size_t tokens_shown() const {
    const std::size_t bytes = result_.text.size();
    const auto last = std::ranges::lower_bound(text_ends_, bytes);
    const bool is_whole = bytes > 0 && last != text_ends_.end() && *last == bytes;
    return static_cast<std::size_t>(last - text_ends_.begin()) + (is_whole ? 1 : 0);
  }

  /// The length of the history without what may turn out to be a stop string.
  std::size_t settled_length() const {
    return history_.size() - (stream_.may_stop() ? result_.tokens.size() - tokens_shown() : 0);
  }

  /// The output so far then follows another prompt.
  void replace_prompt(std::span<const Token> prompt) {
    history_.assign(prompt.begin(), prompt.end());
    history_.insert(history_.end(), result_.tokens.begin(), result_.tokens.end());
    sampler_ = Sampler{sampler_.settings(), prompt.size()};
  }

  void take(Token token) {
    if (tokenizer_->is_end(token) && !ignore_end_) return end_with(token);
    history_.push_back(token);
    sampler_.commit(history_);
    if (filter_) filter_->take(token);
    result_.tokens.push_back(token);
    const ReasoningSplitter::Parts parts = splitter_.push(token);
    text_ends_.push_back((text_ends_.empty() ? 0 : text_ends_.back()) + parts.answer.size());
    if (!show(parts) || (parts.is_hidden && !show(stream_.push_hidden(tokenizer_->spelling(token)))))
      return finish(Finish::cancelled);
    if (--left_ == 0 || stream_.stopped()) finish(Finish::max_tokens);
  }

  /// A stop string goes before any other reason.
  void finish(Finish reason) {
    if (reason != Finish::cancelled) {
      show(splitter_.finish());
      show_reasoning(reasoning_stream_.finish());
      show(stream_.finish());
    }
    result_.finish = stream_.stopped() ? Finish::stop_string : reason;
    finished_ = true;
  }

 private:
  /// A stop string that ends in this token cuts the text, but the model has ended by itself.
  void end_with(Token token) {
    show(splitter_.finish());
    show(stream_.push_hidden(tokenizer_->spelling(token)));
    const bool spelled = stream_.stopped();
    finish(Finish::end_token);
    if (spelled) result_.finish = Finish::end_token;
  }

  bool show(const ReasoningSplitter::Parts& parts) {
    return show_reasoning(reasoning_stream_.push(parts.reasoning)) && show(stream_.push(parts.answer));
  }

  bool show_reasoning(const std::string& text) {
    result_.reasoning += text;
    return text.empty() || on_reasoning_(text);
  }

  bool show(const std::string& text) {
    result_.text += text;
    return text.empty() || on_text_(text);
  }

  const Tokenizer* tokenizer_;
  Sampler sampler_;
  std::unique_ptr<TokenFilter> filter_;  // Null without a grammar.
  ReasoningSplitter splitter_;
  TextStream stream_;
  TextStream reasoning_stream_;  // Stop strings are meant for the answer.
  TextCallback on_text_;
  TextCallback on_reasoning_;
  std::vector<Token> history_;
  std::vector<std::size_t> text_ends_;  // For each new token, the bytes of the text up to its end.
  std::size_t left_;
  bool ignore_end_;
  std::optional<std::size_t> logprobs_;
  bool scores_prompt_;
  bool finished_;
  Generation result_;
};

}  // namespace ntx::detail
