// Many texts in each pass: they join as room comes free, and share what they start with.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <list>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ntx/decode/pass_scores.hpp"

namespace ntx::detail {

/// Takes the context that is free, as sequences from 2^31 on, and gives it back at its end.
class Scheduler {
 public:
  struct Job {
    std::size_t key = 0;
    Continuation text;
    std::string error;  ///< Why it could not be finished.
    SequenceId sequence = 0;
  };

  Scheduler(Model& model, std::size_t tokens, std::size_t most_running)
      : model_{model},
        cache_{model.cache()},
        scores_{model, tokens},
        capacity_{cache_.free_cells()},
        most_running_{std::min<std::size_t>(most_running, model.placement().batch)} {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler() {
    for (const Job& job : running_) cache_.truncate(job.sequence, 0);
    for (const Retired& old : retired_) cache_.truncate(old.sequence, 0);
  }

  std::uint32_t capacity() const { return capacity_; }
  bool wants_more() const { return waiting_.size() < most_running_; }
  bool idle() const { return waiting_.empty() && running_.empty(); }
  const std::list<Job>& running() const { return running_; }
  /// How many rows have been computed that were not a text's newest token.
  std::size_t prompt_rows() const { return prompt_rows_; }

  /// The text is not finished, and its prompt fits capacity().
  void add(std::size_t key, Continuation text) { waiting_.push_back({key, std::move(text)}); }

  /// One pass. Returns the jobs that it ended.
  std::list<Job> step() {
    make_room();
    admit();
    const std::vector<Job*> sampled = lay_out();
    std::size_t needed = 1;
    for (Job* job : sampled) needed = std::max(needed, job->text.sampler().best_needed(job->text.history().size()));
    scores_.run(rows_, needed);
    for (std::size_t row = 0; row < sampled.size(); ++row) advance(*sampled[row], row);

    std::list<Job> ended;
    for (auto job = running_.begin(); job != running_.end();) {
      const auto current = job++;
      if (!current->text.finished() && current->error.empty()) continue;
      retire(*current);
      ended.splice(ended.end(), running_, current);
    }
    return ended;
  }

 private:
  // A text that joins is promised room for this much output. Past that, the youngest give way and start again later.
  static constexpr std::size_t promised_tokens = 128;
  // A text waits for a prefix that another has begun to compute, or will begin and is this long.
  static constexpr std::size_t worth_waiting_for = 16;
  static constexpr std::size_t most_retired = 64;

  /// A sequence that has ended. It stays while there is room, in case another starts alike.
  struct Retired {
    SequenceId sequence;
    std::vector<Token> tokens;
  };

  struct Donor {
    SequenceId sequence = 0;
    std::size_t ready = 0;  // The tokens that it can share.
    std::size_t soon = 0;   // Those that are worth waiting for.
  };

  std::size_t uncomputed(const Job& job) const { return job.text.history().size() - cache_.length(job.sequence); }
  std::size_t claim(const Job& job) const {
    return uncomputed(job) + std::min(job.text.tokens_left() - 1, promised_tokens);
  }

  /// Every text that stays can then compute all that it has.
  void make_room() {
    std::size_t needed = 0;
    for (const Job& job : running_) needed += uncomputed(job);
    while (needed > cache_.free_cells()) {
      if (evict(0)) continue;
      needed -= uncomputed(running_.back());
      cache_.truncate(running_.back().sequence, 0);
      waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
    }
  }

  /// Drops the oldest retired sequence but `spared`.
  bool evict(SequenceId spared) {
    const auto old = std::ranges::find_if(retired_, [&](const Retired& one) { return one.sequence != spared; });
    if (old == retired_.end()) return false;
    cache_.truncate(old->sequence, 0);
    retired_.erase(old);
    return true;
  }

  void admit() {
    std::size_t promised = 0;
    for (const Job& job : running_) promised += claim(job);
    for (auto next = waiting_.begin(); next != waiting_.end() && running_.size() < most_running_;) {
      const auto job = next++;
      const Donor donor = find_donor(job->text.history());
      if (donor.soon > donor.ready) continue;
      job->sequence = fresh_sequence();
      cache_.share(donor.sequence, job->sequence, static_cast<std::uint32_t>(donor.ready));
      const auto fits = [&] { return promised + claim(*job) <= cache_.free_cells(); };
      while (!fits() && evict(donor.sequence)) continue;
      if (!fits()) trim_retired(donor);
      if (!fits() && !running_.empty()) return cache_.truncate(job->sequence, 0);
      promised += claim(*job);
      running_.splice(running_.end(), waiting_, job);
    }
  }

  SequenceId fresh_sequence() {
    constexpr SequenceId first = 1U << 31;
    const auto is_taken = [&](SequenceId id) {
      return cache_.length(id) > 0 || std::ranges::count(running_, id, &Job::sequence) > 0;
    };
    while (is_taken(first | ++sequences_)) continue;
    return first | sequences_;
  }

  /// The last token is always computed, for its logits.
  Donor find_donor(std::span<const Token> history) const {
    Donor donor;
    const auto consider = [&](SequenceId sequence, std::span<const Token> tokens, bool started) {
      const std::size_t common = common_prefix(tokens, history.first(history.size() - 1));
      if (started || common >= cache_.length(sequence) + worth_waiting_for) donor.soon = std::max(donor.soon, common);
      if (const std::size_t ready = std::min<std::size_t>(common, cache_.length(sequence)); ready > donor.ready)
        donor = {sequence, ready, donor.soon};
    };
    for (const Job& job : running_)
      consider(job.sequence, job.text.history(), job.text.result().prompt_passes > 0 && uncomputed(job) > 1);
    for (const Retired& old : retired_) consider(old.sequence, old.tokens, false);
    return donor;
  }

  void trim_retired(const Donor& donor) {
    const auto old = std::ranges::find(retired_, donor.sequence, &Retired::sequence);
    if (old == retired_.end()) return;
    old->tokens.resize(donor.ready);
    cache_.truncate(old->sequence, static_cast<std::uint32_t>(donor.ready));
  }

  /// Texts that are under way go first, and prompts fill the rest. Returns those whose rows want logits.
  std::vector<Job*> lay_out() {
    const Placement& placement = model_.placement();
    std::uint64_t listable = KvCache::most_listed(placement.context, placement.batch);
    std::vector<Job*> order;
    for (Job& job : running_) order.push_back(&job);
    std::ranges::stable_partition(order, [&](const Job* job) { return uncomputed(*job) == 1; });
    std::vector<Job*> sampled;
    rows_.clear();
    for (Job* job : order) {
      const std::span<const Token> history = job->text.history();
      if (rows_.size() == placement.batch || history.size() > listable) continue;
      listable -= history.size();
      Generation& result = job->text.result();
      const bool decoding = uncomputed(*job) == 1 && !result.tokens.empty();
      ++(decoding ? result.decode_passes : result.prompt_passes);
      for (std::uint32_t at = cache_.length(job->sequence); at < history.size() && rows_.size() < placement.batch;
           ++at) {
        rows_.push_back({history[at], at, job->sequence, Row::no_parent, at + 1 == history.size()});
        prompt_rows_ += decoding ? 0 : 1;
      }
      if (rows_.back().wants_logits) sampled.push_back(job);
    }
    return sampled;
  }

  void advance(Job& job, std::size_t row) {
    Token token = 0;
    try {
      token = scores_.sample(row, job.text);
    } catch (const Error& error) {
      job.error = error.what();
      return;
    }
    job.text.sampler().shrink();
    job.text.take(token);
    if (!job.text.finished() && job.text.history().size() > capacity_) job.text.finish(Finish::context_full);
  }

  void retire(const Job& job) {
    const std::span<const Token> held = job.text.history().first(cache_.length(job.sequence));
    retired_.push_back({job.sequence, {held.begin(), held.end()}});
    if (retired_.size() > most_retired) evict(0);
  }

  Model& model_;
  KvCache& cache_;
  PassScores scores_;
  std::uint32_t capacity_;
  std::size_t most_running_;
  std::list<Job> waiting_;
  std::list<Job> running_;  // The oldest first.
  std::deque<Retired> retired_;
  std::vector<Row> rows_;
  SequenceId sequences_ = 0;
  std::size_t prompt_rows_ = 0;
};

}  // namespace ntx::detail
