// Continuing a prompt, with a drafter or token by token.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "ntx/core/stopwatch.hpp"
#include "ntx/speculate/speculator.hpp"

namespace ntx::detail {

/// One text, as sequence 0.
class Generator {
 public:
  /// `speculator` may be null.
  Generator(Model& model, const Tokenizer& tokenizer, Speculator* speculator, std::span<const Token> prompt,
            const GenerateOptions& options, const TextCallback& on_text)
      : model_{model},
        cache_{model.cache()},
        speculator_{options.speculate ? speculator : nullptr},
        options_{options},
        text_{tokenizer, prompt, options, [&on_text](std::string_view piece) { return on_text(piece); }},
        scores_{model, tokenizer.size()} {
    check_prompt(prompt.size(), cache_.free_cells() + cache_.length(0));
  }

  Generation run() && {
    Generation& result = text_.result();
    const Stopwatch clock;
    const ExpertTraffic before = model_.expert_traffic();
    if (!options_.reuse_prefix) cache_.truncate(0, 0);
    result.reused_tokens = read_history();
    result.prompt_seconds = clock.seconds();
    result.prompt_experts = model_.expert_traffic() - before;
    while (!text_.finished()) decode();
    result.decode_seconds = clock.seconds() - result.prompt_seconds;
    result.decode_experts = model_.expert_traffic() - before - result.prompt_experts;
    return std::move(result);
  }

 private:
  struct Cancelled {};

  bool cancelled() const { return options_.cancelled && options_.cancelled(); }
  void pass(std::span<const Row> rows) { scores_.run(rows, text_.sampler().best_needed(text_.history().size())); }

  /// Computes what sequence 0 lacks of the history, and takes the next token. Returns how much it did not lack.
  std::size_t read_history() {
    const std::size_t known = text_.history().size();
    // The last token is always computed, for its logits.
    const std::uint32_t kept = cache_.matching(0, text_.history().first(known - 1));
    cache_.truncate(0, kept);
    try {
      feed(model_, text_.history().subspan(kept), 0, [&](std::span<const Row> rows) {
        if (cancelled()) throw Cancelled{};
        pass(rows);
        ++text_.result().prompt_passes;
      });
    } catch (const Cancelled&) {
      text_.finish(Finish::cancelled);
    }
    if (!text_.finished()) text_.take(scores_.sample(0, text_));
    if (!text_.finished() && speculator_ != nullptr) speculator_->begin(text_.history().first(known));
    return kept;
  }

  void decode() {
    if (cancelled()) return text_.finish(Finish::cancelled);
    if (cache_.free_cells() == 0) return make_room();
    ++text_.result().decode_passes;
    if (speculator_ != nullptr) return speculator_->round(text_, scores_);
    feed(model_, text_.history().last(1), 0, [&](std::span<const Row> rows) { pass(rows); });
    text_.take(scores_.sample(0, text_));
  }

  void make_room() {
    const std::size_t made = text_.result().tokens.size();
    const std::vector<Token> prompt = options_.shorter_prompt ? options_.shorter_prompt(made) : std::vector<Token>{};
    if (prompt.empty() || prompt.size() + made >= text_.history().size()) return text_.finish(Finish::context_full);
    text_.replace_prompt(prompt);
    read_history();
  }

  Model& model_;
  KvCache& cache_;
  Speculator* speculator_;
  const GenerateOptions& options_;
  Continuation text_;
  PassScores scores_;
};

}  // namespace ntx::detail
