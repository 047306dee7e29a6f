// While the device works towards a layer's router, RAM and the link would be idle. They start on the likeliest misses,
// which that router has named one layer early.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ntx/weights/experts/early_copy.hpp"
#include "ntx/weights/experts/jobs.hpp"
#include "ntx/weights/experts/mailboxes.hpp"

namespace ntx::detail {

class HeadStart {
 public:
  HeadStart(const ExpertBooks& books, const Mailboxes& mailboxes, std::span<std::byte> ring, Device& device)
      : experts_{books.experts},
        cache_{books.cache},
        mailboxes_{mailboxes},
        early_copy_{books.experts, books.cache, ring, device} {
    guesses_.reserve(ExpertExchange::most_choices);
    likely_.reserve(ExpertExchange::most_choices);
    jobs_.reserve(ExpertExchange::most_choices);
  }

  void start_pass(std::uint32_t rows) {
    guesses_.resize(std::size_t{rows} * experts_.shape.used);
    early_copy_.start_pass(guesses_.size());
  }
  void end_pass() { early_copy_.end_pass(); }

  /// The jobs that the layer will have if the guesses are right, or none if it is too late for them. The device has
  /// routed the layer before.
  std::span<const ExpertJob> plan(std::uint32_t layer, const Sharing& sharing) {
    list_likely_misses(layer);
    jobs_.clear();
    if (mailboxes_.has_post(layer)) return jobs_;
    for (const ExpertId id : likely_) jobs_.push_back({id, 1, Way::copied});
    if (sharing.cpu_share > 0) share_out(experts_, jobs_, 0, sharing);
    return jobs_;
  }
  /// Follows plan().
  void start_copies() { early_copy_.start(jobs_); }

  /// The guessed misses. No timing has a say, so that a run repeats.
  std::span<const ExpertId> likely() const { return likely_; }
  EarlyCopy::Arrival arrived(ExpertId id) { return early_copy_.take(id); }

 private:
  /// Every row's best guess goes before any second best.
  void list_likely_misses(std::uint32_t layer) {
    likely_.clear();
    if (layer == 0) return;
    mailboxes_.await_guess(layer, 1, guesses_);
    const ExpertShape& shape = experts_.shape;
    for (std::uint32_t rank = 0; rank < shape.used; ++rank) {
      for (std::size_t choice = rank; choice < guesses_.size(); choice += shape.used) {
        const ExpertId id = layer * shape.experts + guesses_[choice].expert;
        // The turn reads the sizes of hits too, and RAM is slow to answer while the threads fetch weights.
        for (const Slice& slice : experts_[id]) __builtin_prefetch(&slice.extent.bytes);
        // One that the last turn has evicted may still be on its way to RAM.
        const auto [vram, ram] = cache_.slots(id);
        if (vram == nullptr && ram != nullptr && !cache_.is_held(id) && std::ranges::count(likely_, id) == 0)
          likely_.push_back(id);
      }
    }
  }

  const ExpertSet& experts_;
  const ExpertCache& cache_;
  const Mailboxes& mailboxes_;
  EarlyCopy early_copy_;
  std::vector<Choice> guesses_;
  std::vector<ExpertId> likely_;
  std::vector<ExpertJob> jobs_;
};

}  // namespace ntx::detail
