// Continuing many prompts at once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ntx/batch/scheduler.hpp"
#include "ntx/core/stopwatch.hpp"

namespace ntx {

struct BatchRequest {
  std::vector<Token> prompt;
  GenerateOptions options;
};

struct BatchResult {
  std::size_t index = 0;  ///< Of its request.
  Generation generation;  ///< Its times are not set.
  std::string error;      ///< Empty, unless the request could not be served.
};

struct BatchProgress {
  std::size_t requests = 0;
  std::size_t done = 0;                    ///< Those with an error too.
  std::size_t prompt_tokens = 0;           ///< Of the requests that are done.
  std::size_t computed_prompt_tokens = 0;  ///< Fewer where prompts start alike; more where a text had to start again.
  std::size_t new_tokens = 0;
  std::size_t passes = 0;
  double seconds = 0;
  std::optional<double> seconds_left;
};

struct BatchOptions {
  /// The most texts in a pass. 0 takes Options::logit_rows if that was set, and otherwise 64. Logits of more rows than
  /// that are outside the RAM budget.
  std::uint32_t parallel = 0;
  std::function<void(const BatchProgress&)> on_progress;  ///< After each pass. Throw to cancel.
};

/// Gets the results that a pass ended, in no particular order.
using BatchCallback = std::function<void(std::span<const BatchResult>)>;

namespace detail {

/// Throws what keeps a request from being served.
inline Continuation start_request(const BatchRequest& request, const Tokenizer& tokenizer, std::uint32_t room,
                                  TextCallback on_text = {}) {
  check_prompt(request.prompt.size(), room);
  for (const Token token : request.prompt) {
    if (token < 0 || static_cast<std::size_t>(token) >= tokenizer.size())
      throw UsageError{concat("token ", token, " is outside the vocabulary of ", tokenizer.size())};
  }
  return {tokenizer, request.prompt, request.options, std::move(on_text)};
}

/// The given order, except that requests which share a long prefix come together, so that it is still in the cache.
inline std::vector<std::size_t> serving_order(std::span<const BatchRequest> requests) {
  constexpr std::size_t long_prefix = 16;  // Beyond what all have in common.
  std::vector<std::size_t> sorted(requests.size());
  std::iota(sorted.begin(), sorted.end(), std::size_t{0});
  std::ranges::stable_sort(sorted, {},
                           [&](std::size_t index) -> const std::vector<Token>& { return requests[index].prompt; });
  const auto common = [&](std::size_t a, std::size_t b) {
    return common_prefix(requests[a].prompt, requests[b].prompt);
  };
  const std::size_t least = (sorted.empty() ? 0 : common(sorted.front(), sorted.back())) + long_prefix;
  std::vector<std::size_t> first_of_group(requests.size());
  for (auto group = sorted.begin(); group != sorted.end();) {
    auto end =
        std::adjacent_find(group, sorted.end(), [&](std::size_t a, std::size_t b) { return common(a, b) < least; });
    if (end != sorted.end()) ++end;
    const std::size_t first = *std::min_element(group, end);
    for (; group != end; ++group) first_of_group[*group] = first;
  }
  std::ranges::stable_sort(sorted, {}, [&](std::size_t index) { return first_of_group[index]; });
  return sorted;
}

class BatchRun {
 public:
  BatchRun(Model& model, const Tokenizer& tokenizer, std::span<const BatchRequest> requests, std::size_t parallel)
      : tokenizer_{tokenizer},
        requests_{requests},
        order_{serving_order(requests)},
        scheduler_{model, tokenizer.size(), parallel} {}

  bool finished() const { return progress_.done == requests_.size(); }

  /// Returns the results of one pass, and of the requests that needed none.
  std::vector<BatchResult> step() {
    std::vector<BatchResult> results;
    for (; started_ < order_.size() && scheduler_.wants_more(); ++started_) {
      const std::size_t index = order_[started_];
      try {
        Continuation text = start_request(requests_[index], tokenizer_, scheduler_.capacity());
        text.finished() ? results.push_back({index, text.result()}) : scheduler_.add(index, std::move(text));
      } catch (const Error& error) {
        results.push_back({index, {}, error.what()});
      }
    }
    progress_.done += results.size();
    if (!scheduler_.idle()) {
      ++progress_.passes;
      for (Scheduler::Job& job : scheduler_.step()) {
        ++served_;
        ++progress_.done;
        progress_.new_tokens += job.text.result().tokens.size();
        results.push_back({job.key, std::move(job.text.result()), std::move(job.error)});
      }
    }
    for (const BatchResult& result : results) progress_.prompt_tokens += result.generation.prompt_tokens;
    return results;
  }

  BatchProgress progress() const {
    BatchProgress now = progress_;
    now.requests = requests_.size();
    now.computed_prompt_tokens = scheduler_.prompt_rows();
    now.seconds = clock_.seconds();
    // A text under way counts as the part that it has made of what it is likely to.
    double under_way = 0;
    for (const Scheduler::Job& job : scheduler_.running()) {
      const std::size_t made = job.text.result().tokens.size();
      now.new_tokens += made;
      double length = static_cast<double>(made) + static_cast<double>(job.text.tokens_left());
      if (served_ > 0)
        length = std::min(length, std::max(static_cast<double>(progress_.new_tokens) / served_, 1.25 * made + 1));
      if (length < scheduler_.capacity()) under_way += made / length;
    }
    if (const double work = served_ + under_way; work > 0)
      now.seconds_left = now.seconds * (now.requests - now.done - under_way) / work;
    return now;
  }

 private:
  const Tokenizer& tokenizer_;
  std::span<const BatchRequest> requests_;
  std::vector<std::size_t> order_;
  Scheduler scheduler_;
  Stopwatch clock_;
  std::size_t started_ = 0;
  std::size_t served_ = 0;  // The requests that are done and took a pass.
  BatchProgress progress_;  // Of those that are done.
};

inline BatchProgress generate_batch(Model& model, const Tokenizer& tokenizer, std::span<const BatchRequest> requests,
                                    const BatchCallback& on_results, const BatchOptions& options) {
  constexpr std::size_t usual_parallel = 64;
  model.cache().truncate(0, 0);
  const std::size_t planned = model.logit_rows() > 1 ? model.logit_rows() : usual_parallel;
  BatchRun run{model, tokenizer, requests, options.parallel > 0 ? options.parallel : planned};
  while (!run.finished()) {
    if (const std::vector<BatchResult> results = run.step(); !results.empty()) on_results(results);
    if (options.on_progress) options.on_progress(run.progress());
  }
  return run.progress();
}

}  // namespace detail
}  // namespace ntx
