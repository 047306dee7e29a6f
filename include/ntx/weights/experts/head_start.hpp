// While the device works towards a layer's router, RAM and the link would be idle. They start on the likeliest misses,
// which that router has named one layer early.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "ntx/weights/experts/cpu_experts.hpp"
#include "ntx/weights/experts/early_copy.hpp"
#include "ntx/weights/experts/jobs.hpp"
#include "ntx/weights/experts/mailboxes.hpp"

namespace ntx::detail {

class HeadStart {
 public:
  HeadStart(const ExpertBooks& books, const Mailboxes& mailboxes, std::span<std::byte> ring, const CpuExperts& cpu,
            Device& device)
      : experts_{books.experts},
        cache_{books.cache},
        mailboxes_{mailboxes},
        cpu_{cpu},
        early_copy_{books.experts, books.cache, ring, device} {
    guesses_.reserve(ExpertExchange::most_choices);
    likely_.reserve(ExpertExchange::most_choices);
    fetched_.reserve(HostDevice::most_fetched_groups);
  }

  void start_pass(std::uint32_t rows, const Sharing& sharing) {
    guesses_.resize(std::size_t{rows} * experts_.shape.used);
    has_cpu_ = sharing.cpu_share > 0;
    early_copy_.start_pass(guesses_.size());
    most_whole_ = sharing.cpu_expands_all ? 0 : std::min<std::size_t>({rows, 2, early_copy_.slots()});
  }
  void end_pass() { early_copy_.end_pass(); }

  /// Calls `meanwhile`, which waits for the layer's choices. The device has routed the layer before.
  void run(std::uint32_t layer, const MixtureSpec& spec, const std::function<void()>& meanwhile) {
    list_likely_misses(layer);
    const std::span<const ExpertId> started{likely_.data(), mailboxes_.has_post(layer) ? 0 : likely_.size()};
    const auto copy_and_wait = [&] {
      early_copy_.start(started, most_whole_);
      meanwhile();
    };
    if (!has_cpu_ || started.size() <= most_whole_) return copy_and_wait();
    fetched_.clear();
    for (const ExpertId id : started.subspan(most_whole_)) {
      if (fetched_.size() < HostDevice::most_fetched_groups)
        fetched_.push_back(group_in_ram(experts_, id, cache_.slots(id).ram).of_rows(0, 1));
    }
    const Grouping groups{fetched_.data(), static_cast<std::uint32_t>(fetched_.size()), 1};
    const ExpertStep step = cpu_.step(spec, experts_[started.front()], groups, nullptr, 0, 1);
    cpu_.partner->cpu().fetch_during(step.input, step.expansion, std::cref(copy_and_wait));
  }

  /// Those that the device is to multiply by, if the layer chooses them. No timing has a say, so that a run repeats.
  std::span<const ExpertId> for_link() const { return std::span{likely_}.first(std::min(likely_.size(), most_whole_)); }
  ExpertOrder::Early arrived(ExpertId id) { return early_copy_.take(id); }

 private:
  /// Every row's best guess goes before any second best.
  void list_likely_misses(std::uint32_t layer) {
    likely_.clear();
    if (layer == 0) return;
    mailboxes_.await_guess(layer, guesses_);
    const ExpertShape& shape = experts_.shape;
    for (std::uint32_t rank = 0; rank < shape.used; ++rank) {
      for (std::size_t choice = rank; choice < guesses_.size(); choice += shape.used) {
        const ExpertId id = layer * shape.experts + guesses_[choice].expert;
        // One that the last turn has evicted or prefetched may still be on its way to RAM.
        const auto [vram, ram] = cache_.slots(id);
        if (vram == nullptr && ram != nullptr && !cache_.is_held(id) && std::ranges::count(likely_, id) == 0)
          likely_.push_back(id);
      }
    }
  }

  const ExpertSet& experts_;
  const ExpertCache& cache_;
  const Mailboxes& mailboxes_;
  CpuExperts cpu_;
  EarlyCopy early_copy_;
  std::size_t most_whole_ = 0;
  bool has_cpu_ = false;
  std::vector<Choice> guesses_;
  std::vector<ExpertId> likely_;
  std::vector<RowGroup> fetched_;
};

}  // namespace ntx::detail
