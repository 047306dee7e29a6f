// Many texts in each pass: they join as room comes free, and share what they start with.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ntx/speculate/speculator.hpp"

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

  /// With a speculator, a text that runs alone is guessed ahead. That needs sequence 0 to be empty.
  Scheduler(Model& model, std::size_t tokens, std::size_t most_running, Speculator* speculator = nullptr)
      : model_{model},
        speculator_{speculator},
        cache_{model.cache()},
        scores_{model, tokens},
        capacity_{cache_.free_cells()},
        most_running_{std::min<std::size_t>(most_running, model.placement().batch)} {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler() {
    for (const Job& job : running_) cache_.truncate(job.sequence, 0);
    for (const SequenceId old : retired_) cache_.truncate(old, 0);
  }

  std::uint32_t capacity() const { return capacity_; }
  bool wants_more() const { return waiting_.size() < most_running_; }
  bool idle() const { return waiting_.empty() && running_.empty(); }
  const std::list<Job>& running() const { return running_; }
  /// How many rows have been computed that were not a text's newest token.
  std::size_t prompt_rows() const { return prompt_rows_; }

  /// The text is not finished, and its prompt fits capacity().
  void add(std::size_t key, Continuation text) { waiting_.push_back({key, std::move(text)}); }

  /// Drops a job, whether it runs or waits.
  void cancel(std::size_t key) {
    const auto is_it = [&](const Job& job) { return job.key == key; };
    if (const auto job = std::ranges::find_if(running_, is_it); job != running_.end()) retire(*job);
    running_.remove_if(is_it);
    waiting_.remove_if(is_it);
  }

  /// One pass. Returns the jobs that it ended.
  std::list<Job> step() {
    make_room();
    admit();
    if (speculator_ != nullptr && running_.size() == 1 && decoding(running_.front())) {
      speculate(running_.front());
    } else {
      share_pass();
    }

    std::list<Job> ended;
    for (auto job = running_.begin(); job != running_.end();) {
      const auto current = job++;
      Continuation& text = current->text;
      if (!text.finished() && text.history().size() > capacity_) text.finish(Finish::context_full);
      if (!text.finished() && current->error.empty()) continue;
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

  struct Donor {
    SequenceId sequence = 0;
    std::size_t ready = 0;  // The tokens that it can share.
    std::size_t soon = 0;   // Those that are worth waiting for.
  };

  std::size_t uncomputed(const Job& job) const { return job.text.history().size() - cache_.length(job.sequence); }
  bool decoding(const Job& job) const { return uncomputed(job) == 1 && !job.text.result().tokens.empty(); }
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
    const auto old = std::ranges::find_if(retired_, [&](SequenceId one) { return one != spared; });
    if (old == retired_.end()) return false;
    cache_.truncate(*old, 0);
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
      if (!fits() && !running_.empty() && promised + claim(*job) > room_without_retired(*job))
        return cache_.truncate(job->sequence, 0);
      while (!fits() && evict(donor.sequence)) continue;
      if (!fits()) trim_retired(donor);
      promised += claim(*job);
      if (Generation& result = job->text.result(); result.tokens.empty()) result.reused_tokens = donor.ready;
      running_.splice(running_.end(), waiting_, job);
    }
  }

  std::size_t room_without_retired(const Job& joining) const {
    std::vector<SequenceId> staying{joining.sequence};
    for (const Job& job : running_) staying.push_back(job.sequence);
    return capacity_ - cache_.cells_of(staying);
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
    const std::span<const Token> wanted = history.first(history.size() - 1);
    Donor donor;
    const auto consider = [&](SequenceId sequence) {
      if (const std::size_t ready = cache_.matching(sequence, wanted); ready > donor.ready)
        donor = {sequence, ready, donor.soon};
    };
    for (const Job& job : running_) {
      const std::size_t common = common_prefix(job.text.history(), wanted);
      const bool started = job.text.result().prompt_passes > 0 && uncomputed(job) > 1;
      if (started || common >= cache_.length(job.sequence) + worth_waiting_for)
        donor.soon = std::max(donor.soon, common);
      consider(job.sequence);
    }
    for (const SequenceId old : retired_) consider(old);
    return donor;
  }

  void trim_retired(const Donor& donor) {
    if (std::ranges::count(retired_, donor.sequence) > 0)
      cache_.truncate(donor.sequence, static_cast<std::uint32_t>(donor.ready));
  }

  void share_pass() {
    const std::vector<Job*> sampled = lay_out();
    std::size_t needed = 1;
    for (Job* job : sampled) needed = std::max(needed, job->text.sampler().best_needed(job->text.history().size()));
    scores_.run(rows_, needed);
    for (std::size_t row = 0; row < sampled.size(); ++row) advance(*sampled[row], row);
  }

  /// The speculator works on sequence 0, so the job's cells go there and back.
  void speculate(Job& job) {
    while (cache_.free_cells() < model_.placement().tree_rows && evict(0)) continue;
    const auto move = [&](SequenceId from, SequenceId to) {
      cache_.share(from, to, cache_.length(from));
      cache_.truncate(from, 0);
    };
    move(job.sequence, 0);
    try {
      if (std::exchange(guessed_for_, job.key) != job.key)
        speculator_->begin(job.text.history().first(cache_.length(0)));
      ++job.text.result().decode_passes;
      speculator_->round(job.text, scores_);
    } catch (...) {
      move(0, job.sequence);
      throw;
    }
    move(0, job.sequence);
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
      const bool decodes = decoding(*job);
      ++(decodes ? result.decode_passes : result.prompt_passes);
      for (std::uint32_t at = cache_.length(job->sequence); at < history.size() && rows_.size() < placement.batch;
           ++at) {
        rows_.push_back({history[at], at, job->sequence, Row::no_parent, at + 1 == history.size()});
        prompt_rows_ += decodes ? 0 : 1;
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
  }

  void retire(const Job& job) {
    const auto length = [&](SequenceId sequence) { return cache_.length(sequence); };
    const std::size_t held = length(job.sequence);
    if (held == 0) return;
    std::erase_if(retired_, [&](SequenceId old) {
      const bool superseded = length(old) <= held && cache_.matching(old, job.text.history()) == length(old);
      if (superseded) cache_.truncate(old, 0);
      return superseded;
    });
    retired_.push_back(job.sequence);
    if (retired_.size() <= most_retired) return;
    // Many short texts must not push out a long one, nor old long ones keep out the new.
    const auto cheapest = std::ranges::min_element(retired_.begin(), retired_.begin() + most_retired / 2, {}, length);
    cache_.truncate(*cheapest, 0);
    retired_.erase(cheapest);
  }

  Model& model_;
  Speculator* speculator_;
  KvCache& cache_;
  PassScores scores_;
  std::uint32_t capacity_;
  std::size_t most_running_;
  std::list<Job> waiting_;
  std::list<Job> running_;  // The oldest first.
  // Those that have ended. They stay while there is room, in case another starts alike.
  std::deque<SequenceId> retired_;
  std::optional<std::size_t> guessed_for_;
  std::vector<Row> rows_;
  SequenceId sequences_ = 0;
  std::size_t prompt_rows_ = 0;
};

}  // namespace ntx::detail
