// Continuing a prompt, token by token.
#pragma once

#include <algorithm>
#include <concepts>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ntx/core/stopwatch.hpp"
#include "ntx/decode/sampler.hpp"
#include "ntx/device/ranking.hpp"
#include "ntx/model/kv_cache.hpp"
#include "ntx/text/text_stream.hpp"
#include "ntx/text/tokenizer.hpp"

namespace ntx {

struct GenerateOptions {
  int max_tokens = -1;  ///< Negative: until the model ends or the context is full.
  Sampling sampling;
  std::vector<std::string> stop;  ///< The text ends before the first of these.
  bool ignore_end = false;        ///< Go on after an end token.
};

enum class Finish { end_token, stop_string, max_tokens, context_full, cancelled };

inline std::string_view to_string(Finish finish) {
  constexpr std::array names{"end_token", "stop_string", "max_tokens", "context_full", "cancelled"};
  return names.at(static_cast<std::size_t>(finish));
}

struct Generation {
  std::string text;           ///< Valid UTF-8.
  std::vector<Token> tokens;  ///< The new ones, without the end token that finished them.
  Finish finish = Finish::max_tokens;
  std::size_t prompt_tokens = 0;
  std::size_t prompt_passes = 0;
  std::size_t decode_passes = 0;
  double prompt_seconds = 0;
  double decode_seconds = 0;
};

/// Gets text as it is made, in whole characters. A function that returns a bool cancels by returning false.
class TextCallback {
 public:
  TextCallback() = default;
  template <std::invocable<std::string_view> Function>
  TextCallback(Function function) {
    if constexpr (std::same_as<std::invoke_result_t<Function&, std::string_view>, bool>) {
      function_ = std::move(function);
    } else {
      function_ = [function = std::move(function)](std::string_view text) mutable {
        function(text);
        return true;
      };
    }
  }

  bool operator()(std::string_view text) const { return !function_ || function_(text); }

 private:
  std::function<bool(std::string_view)> function_;
};

namespace detail {

/// Appends tokens to a sequence, by calling `pass` for a batch at a time. Only the last token wants logits. Returns the
/// passes it took. If it throws, the sequence is as it was.
template <class Model, std::invocable<std::span<const Row>> Pass>
std::size_t feed(Model& model, std::span<const Token> tokens, SequenceId sequence, const Pass& pass) {
  if (tokens.size() > model.free_context()) {
    throw UsageError{concat("the context has room for ", model.free_context(), " more tokens, not ", tokens.size())};
  }
  const std::uint32_t start = model.length(sequence);
  std::vector<Row> rows;
  std::size_t passes = 0;
  try {
    for (std::uint32_t done = 0; done < tokens.size(); ++passes) {
      for (rows.clear(); done < tokens.size() && rows.size() < model.batch(); ++done) {
        rows.push_back({tokens[done], start + done, sequence, Row::no_parent, done + 1 == tokens.size()});
      }
      pass(rows);
    }
  } catch (...) {
    model.truncate(sequence, start);
    throw;
  }
  return passes;
}

inline void check_prompt(std::size_t tokens, std::uint32_t room) {
  if (tokens == 0) throw UsageError{"the prompt has no tokens, and this model has none to start from"};
  if (tokens > room) throw Error{concat("the prompt has ", tokens, " tokens, but the context holds ", room)};
}

/// Replaces sequence 0. `logits` has room for a row.
template <class Model>
Generation generate(Model& model, std::span<float> logits, std::span<const Token> prompt,
                    const GenerateOptions& options, const TextCallback& on_text) {
  const Tokenizer& tokenizer = model.tokenizer();
  Sampler sampler{options.sampling};
  TextStream stream{options.stop};
  check_prompt(prompt.size(), model.free_context() + model.length(0));

  Generation result{.prompt_tokens = prompt.size()};
  const auto show = [&](const std::string& text) {
    result.text += text;
    return text.empty() || on_text(text);
  };
  // A model may have more logits than its tokenizer has tokens, as padding.
  const std::size_t tokens = tokenizer.size();
  std::vector<Token> history{prompt.begin(), prompt.end()};
  std::vector<ScoredToken> best;
  const auto pass = [&](std::span<const Row> rows) {
    const std::size_t needed = sampler.best_needed(history);
    best.clear();
    if (needed > std::min<std::size_t>(tokens, Ranking::most_on_device)) return model.forward(rows, logits);
    best = model.forward_best(rows, static_cast<std::uint32_t>(needed));
  };

  model.truncate(0, 0);
  const Stopwatch clock;
  result.prompt_passes = feed(model, prompt, 0, pass);
  result.prompt_seconds = clock.seconds();

  result.finish = [&] {
    while (std::cmp_not_equal(result.tokens.size(), options.max_tokens)) {
      if (!result.tokens.empty()) {
        if (model.free_context() == 0) return Finish::context_full;
        result.decode_passes += feed(model, std::span{history}.last(1), 0, pass);
      }
      const Token token =
          best.empty() ? sampler.sample(logits.first(tokens), history) : sampler.sample_best(best, history);
      if (tokenizer.is_end(token) && !options.ignore_end) return Finish::end_token;
      history.push_back(token);
      result.tokens.push_back(token);
      if (!show(stream.push(tokenizer.piece(token)))) return Finish::cancelled;
      if (stream.stopped()) return Finish::stop_string;
    }
    return Finish::max_tokens;
  }();
  if (result.finish != Finish::cancelled) show(stream.finish());
  if (stream.stopped()) result.finish = Finish::stop_string;
  result.decode_seconds = clock.seconds() - result.prompt_seconds;
  return result;
}

}  // namespace detail
}  // namespace ntx
