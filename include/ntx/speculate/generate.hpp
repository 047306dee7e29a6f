// Continuing a prompt, with a drafter or token by token.
#pragma once

#include <span>
#include <utility>

#include "ntx/core/stopwatch.hpp"
#include "ntx/speculate/speculator.hpp"

namespace ntx::detail {

/// Replaces sequence 0. `speculator` may be null.
inline Generation generate(Model& model, const Tokenizer& tokenizer, Speculator* speculator,
                           std::span<const Token> prompt, const GenerateOptions& options, const TextCallback& on_text) {
  Continuation text{tokenizer, prompt, options, [&](std::string_view piece) { return on_text(piece); }};
  KvCache& cache = model.cache();
  check_prompt(prompt.size(), cache.free_cells() + cache.length(0));
  if (!options.speculate) speculator = nullptr;
  PassScores scores{model, tokenizer.size()};
  const auto pass = [&](std::span<const Row> rows) {
    scores.run(rows, text.sampler().best_needed(text.history().size()));
  };

  cache.truncate(0, 0);
  Generation& result = text.result();
  const Stopwatch clock;
  const ExpertTraffic before = model.expert_traffic();
  result.prompt_passes = feed(model, prompt, 0, pass);
  if (!text.finished()) text.take(scores.sample(0, text));
  if (!text.finished() && speculator != nullptr) speculator->begin(prompt);
  result.prompt_seconds = clock.seconds();
  result.prompt_experts = model.expert_traffic() - before;

  while (!text.finished()) {
    if (cache.free_cells() == 0) {
      text.finish(Finish::context_full);
      break;
    }
    ++result.decode_passes;
    if (speculator != nullptr) {
      speculator->round(text, scores);
    } else {
      feed(model, text.history().last(1), 0, pass);
      text.take(scores.sample(0, text));
    }
  }
  result.decode_seconds = clock.seconds() - result.prompt_seconds;
  result.decode_experts = model.expert_traffic() - before - result.prompt_experts;
  return std::move(result);
}

}  // namespace ntx::detail
