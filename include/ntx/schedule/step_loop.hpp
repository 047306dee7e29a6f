// The one loop behind generate(), batches and the server. There is no prefill phase or decode phase: each request is
// some tokens behind its text, and a step spends one pass's rows on them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ntx/model/options.hpp"
#include "ntx/schedule/admission.hpp"
#include "ntx/schedule/start_request.hpp"
#include "ntx/schedule/step_budget.hpp"
#include "ntx/speculate/speculator.hpp"

namespace ntx::detail {

class StepLoop {
 public:
  /// Its requests share `capacity` cells. `speculator` may be null.
  StepLoop(Model& model, const Tokenizer& tokenizer, Speculator* speculator, std::uint32_t capacity,
           const SchedulerOptions& options)
      : model_{model},
        memory_{model.cache()},
        tokenizer_{tokenizer},
        speculator_{options.speculate ? speculator : nullptr},
        capacity_{capacity},
        scores_{model, tokenizer.size(),
                std::min<std::size_t>(
                    {wanted_parallel(model, options), model.placement().batch, memory_.most_sequences()})},
        cache_{memory_, [&tokenizer](Token token) { return tokenizer.is_end(token); }},
        lower_{model, options.prompt_cache, [&tokenizer](Token token) { return tokenizer.starts_message(token); }},
        jobs_{memory_, cache_, lower_, capacity, scores_.most_rows(), options.interactive} {}
  StepLoop(const StepLoop&) = delete;
  StepLoop& operator=(const StepLoop&) = delete;
  ~StepLoop() {
    for (const Job& job : jobs_.running)
      job.in_place != nullptr ? leave_in_place(job) : memory_.truncate(job.sequence, 0);
    memory_.set_running({});
  }

  Continuation start(const BatchRequest& request) const { return start_request(request, tokenizer_, capacity_); }

  RequestId submit(const BatchRequest& request, CacheSharing sharing) {
    Job job{.id = next_id_,
            .text = start(request),
            .terms = {std::move(sharing.partition), std::move(sharing.owner), std::move(sharing.message_ends)},
            .reuses = sharing.reuse,
            .speculates = request.options.speculate};
    std::ranges::sort(job.terms.ends);
    std::erase_if(job.terms.ends, [&](std::size_t end) { return end > request.prompt.size(); });
    job.terms.add_end(request.prompt.size());
    // Checkpoints sit just before the next message, which can be a line feed past the end of the last.
    for (std::size_t at = 1; model_.placement().sequences > 0 && at < request.prompt.size(); ++at) {
      if (tokenizer_.starts_message(request.prompt[at])) job.terms.add_end(at);
    }
    if (job.text.is_scoring()) job.reuses = false;
    job.text.finished() && !job.text.is_scoring() ? report_end(job) : jobs_.waiting.push_back(std::move(job));
    return next_id_++;
  }

  /// Starts the loop's only request, in place of sequence 0. `options` must outlive it.
  void submit_in_place(Continuation text, const GenerateOptions& options) {
    Job& job = jobs_.running.emplace_back(
        Job{.id = next_id_++, .text = std::move(text), .speculates = options.speculate, .in_place = &options});
    if (!options.reuse_prefix || job.text.is_scoring()) memory_.truncate(0, 0);
    rewind(job);
    job.text.result().reused_tokens = job.reused;
  }

  void cancel(RequestId id) {
    if (const auto job = std::ranges::find(jobs_.running, id, &Job::id); job != jobs_.running.end()) {
      release(*job);
      jobs_.running.erase(job);
    }
    jobs_.waiting.remove_if([&](const Job& job) { return job.id == id; });
    std::erase_if(events_, [&](const TokenEvent& event) { return event.request == id; });
  }

  std::vector<TokenEvent> step() {
    make_room();
    jobs_.admit();
    if (!jobs_.running.empty()) {
      if (!speculate()) share_pass();
      end_jobs([](const Job& job) { return !job.error.empty() || (job.text.finished() && !job.prefilling); });
    }
    return std::exchange(events_, {});
  }

  Model& model() const { return model_; }
  const Admission& jobs() const { return jobs_; }
  bool idle() const { return jobs_.waiting.empty() && jobs_.running.empty() && events_.empty(); }
  std::size_t parallel() const { return scores_.most_rows(); }
  std::uint32_t capacity() const { return capacity_; }
  std::size_t passes() const { return passes_; }
  std::size_t last_rows() const { return last_rows_; }
  std::size_t prefilled_tokens() const { return prefilled_tokens_; }

 private:
  struct Scored {
    Job* job;
    std::size_t position;
  };

  static std::size_t wanted_parallel(Model& model, const SchedulerOptions& options) {
    const std::uint32_t planned = model.placement().capacity.parallel;
    return options.parallel > 0 ? options.parallel : planned > 1 ? planned : Options::usual_parallel;
  }

  /// Ends the requests that were cancelled or have filled the context. The others that stay can then have their rows.
  void make_room() {
    end_jobs([&](Job& job) { return cancelled(job) || (job.text.history().size() > capacity_ && !shorten(job)); });
    // Sequences that are not the loop's own may hold cells that it counted on.
    while (!jobs_.make_room()) {
      if (const Job& job = jobs_.running.front(); job.prefilling) {
        throw UsageError{
            concat("the context has room for ", memory_.free_cells(), " more tokens, not ", jobs_.behind(job))};
      }
      end_jobs([&](Job& job) { return !shorten(job); });
    }
  }

  static bool cancelled(Job& job) {
    if (job.in_place == nullptr || !job.in_place->cancelled || !job.in_place->cancelled()) return false;
    job.text.finish(Finish::cancelled);
    return true;
  }

  /// For a request that has filled the context. Returns whether it goes on, after a shorter prompt.
  bool shorten(Job& job) {
    const std::size_t made = job.text.result().tokens.size();
    const bool asks = job.in_place != nullptr && job.in_place->shorter_prompt;
    const std::vector<Token> prompt = asks ? job.in_place->shorter_prompt(made) : std::vector<Token>{};
    if (prompt.empty() || prompt.size() + made >= job.text.history().size()) {
      job.text.finish(Finish::context_full);
      return false;
    }
    job.text.replace_prompt(prompt);
    rewind(job);
    return !cancelled(job);
  }

  /// Rolls a sequence back to what it has of its text. The last token is always computed, for its logits.
  void rewind(Job& job) {
    const std::span<const Token> text = job.text.history();
    job.reused = memory_.restorable(job.sequence, memory_.matching(job.sequence, text.first(text.size() - 1)));
    memory_.truncate(job.sequence, job.reused);
    job.prefilling = true;
    job.drafting.reset();
  }

  void share_pass() {
    const std::vector<Scored> scored = lay_out();
    std::size_t needed = 1;
    std::vector<Continuation*> texts;
    for (const auto [job, position] : scored) {
      needed = std::max(needed, job->text.best_needed());
      texts.push_back(position + 1 == job->text.history().size() && !job->text.finished() ? &job->text : nullptr);
    }
    scores_.run(rows_, texts, needed);
    count_pass();
    last_rows_ = rows_.size();
    for (std::size_t row = 0; row < scored.size(); ++row) {
      Job& job = *scored[row].job;
      if (!job.error.empty()) continue;
      if (scored[row].position + 1 < job.text.history().size()) {
        failing_alone(job, [&] { job.text.score_prompt(scored[row].position, scores_.logits(row)); });
        continue;
      }
      // generate() computes its prompt even if it is to make no token.
      if (!job.text.finished() && advance(job, row) && !job.text.finished()) brief_drafter(job);
    }
  }

  /// Fills rows_, and returns those that want logits.
  std::vector<Scored> lay_out() {
    demands_.clear();
    for (const Job& job : jobs_.running) {
      const std::size_t behind = jobs_.behind(job);
      const std::size_t length = job.text.history().size();
      demands_.push_back({behind, std::min(job.awaited, length) - (length - behind), length, job.last_turn});
    }
    spend_budget(demands_, model_.placement().batch, memory_.most_attended());
    rows_.clear();
    std::vector<Scored> scored;
    std::size_t spare = left_after(scores_.most_rows(), jobs_.running.size());  // Rows of logits beyond one each.
    auto demand = demands_.begin();
    for (Job& job : jobs_.running) {
      const std::span<const Token> text = job.text.history();
      const std::uint32_t first = memory_.length(job.sequence);
      std::size_t& count = demand++->rows;
      if (job.text.is_scoring() && count > 0) {
        count = std::min(count, 1 + spare);
        spare -= count - 1;
      }
      for (std::uint32_t at = first; at < first + count; ++at) {
        const bool wants_logits = at + 1 == text.size() || job.text.is_scoring();
        rows_.push_back({text[at], at, job.sequence, Row::no_parent, wants_logits});
        if (wants_logits) scored.push_back({&job, at});
      }
    }
    return scored;
  }

  void count_pass() {
    ++passes_;
    auto demand = demands_.begin();
    for (Job& job : jobs_.running) {
      const std::size_t rows = demand++->rows;
      if (rows == 0) continue;
      job.last_turn = passes_;
      Generation& result = job.text.result();
      ++(job.prefilling ? result.prompt_passes : result.decode_passes);
      if (job.prefilling) prefilled_tokens_ += rows;
      job.prefilling = jobs_.behind(job) > 0;
    }
  }

  bool guesses_for(const Job& job) const {
    return speculator_ != nullptr && job.speculates && speculator_->may_guess(job.text);
  }

  void brief_drafter(Job& job) {
    if (jobs_.running.size() == 1 && guesses_for(job))
      speculator_->begin({job.sequence, job.text, job.reused, &job.drafting});
  }

  /// The rows that a pass has left once every request has its own. A prompt has better use for them.
  std::size_t spare_rows() const {
    std::uint64_t attended = 0;
    for (const Job& job : jobs_.running) {
      if (job.prefilling) return 0;
      attended += job.text.history().size();
    }
    const Placement& plan = model_.placement();
    const bool has_spare_ram = jobs_.running.front().in_place != nullptr || plan.capacity.parallel == 0;
    const std::size_t rows = std::min<std::size_t>(scores_.most_with_guesses(has_spare_ram), plan.batch);
    return std::min<std::size_t>({speculator_->most_guesses(), left_after(rows, jobs_.running.size()),
                                  left_after(memory_.most_attended(), attended) / Speculation::most_depth});
  }

  /// Runs a pass with guesses, for the oldest requests if not all can have some. False if none can.
  bool speculate() {
    const std::size_t running = jobs_.running.size();
    const std::size_t spare = speculator_ != nullptr ? spare_rows() : 0;
    if (spare == 0) return false;
    const std::size_t most_guessing = speculator_->most_texts(std::min(memory_.most_guessing(running), spare));
    std::vector<RoundText> texts;
    std::vector<Job*> owners;
    std::size_t guessing = 0;
    for (Job& job : jobs_.running) {
      const bool guesses = guessing < most_guessing && guesses_for(job);
      guessing += guesses ? 1 : 0;
      texts.push_back({job.sequence, job.text, job.reused, guesses ? &job.drafting : nullptr});
      owners.push_back(&job);
    }
    if (guessing == 0) return false;
    while (memory_.free_cells() < running + spare && cache_.evict()) continue;
    brief_drafter(jobs_.running.front());
    speculator_->round(texts, std::min(spare, memory_.free_cells() - running), scores_,
                       [&](std::size_t text, std::size_t row, std::optional<Token> imposed) {
                         return advance(*owners[text], row, imposed);
                       });
    last_rows_ = speculator_->rows();
    ++passes_;
    for (Job& job : jobs_.running) {
      job.last_turn = passes_;
      ++job.text.result().decode_passes;
    }
    return true;
  }

  /// A row of bad logits fails only its own request. Returns whether `work` was done.
  template <class Work>
  static bool failing_alone(Job& job, const Work& work) try {
    work();
    return true;
  } catch (const Error& error) {
    if (job.in_place != nullptr) throw;
    job.error = error.what();
    return false;
  }

  /// Samples a request's next token.
  std::optional<Token> advance(Job& job, std::size_t row, std::optional<Token> imposed = {}) {
    Token token = 0;
    if (!failing_alone(job, [&] { token = scores_.sample(row, job.text); })) return std::nullopt;
    token = imposed.value_or(token);
    if (job.in_place == nullptr) job.text.sampler().shrink();
    const std::size_t made = job.text.result().tokens.size();
    job.text.take(token);
    if (job.text.result().tokens.size() == made) return token;
    TokenEvent& event = add_event(job, token);
    if (job.text.wants_logprobs()) event.logprobs = job.text.result().logprobs.back();
    return token;
  }

  /// With the text and the reasoning that no event has had yet.
  TokenEvent& add_event(Job& job, std::optional<Token> token) {
    const auto unshown = [](const std::string& all, std::size_t& shown) {
      return all.substr(std::exchange(shown, all.size()));
    };
    const Generation& result = job.text.result();
    return events_.emplace_back(TokenEvent{.request = job.id,
                                           .token = token,
                                           .text = unshown(result.text, job.shown_bytes),
                                           .reasoning = unshown(result.reasoning, job.shown_reasoning)});
  }

  template <class Predicate>
  void end_jobs(const Predicate& ends) {
    for (auto job = jobs_.running.begin(); job != jobs_.running.end();) {
      if (!ends(*job)) {
        ++job;
        continue;
      }
      release(*job);
      report_end(*job);
      job = jobs_.running.erase(job);
    }
  }

  void report_end(Job& job) {
    TokenEvent& event = add_event(job, std::nullopt);
    event.result = std::move(job.text.result());
    event.error = std::move(job.error);
  }

  /// Hands a request's sequence to the prompt cache.
  void release(Job& job) {
    if (job.in_place != nullptr) return leave_in_place(job);
    const Generation& result = job.text.result();
    job.terms.add_end(job.text.history().size());
    if (result.finish == Finish::stop_string) job.terms.add_end(result.prompt_tokens + job.text.tokens_shown());
    lower_.add(job.sequence, job.text.history(), job.terms);
    cache_.add(job.sequence, job.text.history(), std::move(job.terms));
  }

  /// Nothing stays of a prompt that was not finished.
  void leave_in_place(const Job& job) {
    if (job.prefilling) memory_.truncate(job.sequence, memory_.restorable(job.sequence, job.reused));
  }

  Model& model_;
  SequenceMemory& memory_;
  const Tokenizer& tokenizer_;
  Speculator* speculator_;
  std::uint32_t capacity_;
  PassScores scores_;
  PromptCache cache_;
  LowerTiers lower_;
  Admission jobs_;

  std::vector<Demand> demands_;
  std::vector<Row> rows_;
  std::vector<TokenEvent> events_;  // They outlast a step that throws.
  RequestId next_id_ = 0;
  std::size_t passes_ = 0;
  std::size_t last_rows_ = 0;
  std::size_t prefilled_tokens_ = 0;
};

}  // namespace ntx::detail
