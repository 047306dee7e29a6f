// Decides for each expert that a layer needs how it will be computed, and which slots it gets.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "ntx/device/routing.hpp"
#include "ntx/tier/expert_traffic.hpp"
#include "ntx/weights/experts/cache.hpp"

namespace ntx::detail {

/// In the order in which they are launched.
enum class Way : std::uint8_t {
  in_place,  ///< It lies where the device computes.
  copied,    ///< From RAM.
  split,     ///< The CPU multiplies by gate and up while down is copied: about the ratio of their speeds.
  computed,  ///< By the CPU.
  read,      ///< From disk.
};

struct ExpertJob {
  ExpertId id = 0;
  std::uint32_t rows = 0;
  Way way = Way::in_place;
  std::optional<ExpertId> written_back;  ///< Must first be copied from this one's slot in VRAM to its own in RAM.
  std::optional<ExpertId> loser;         ///< Had that slot.
};

/// How a turn's misses in RAM are shared between the CPU and the link.
struct Sharing {
  double cpu_share = 0;
  bool cpu_expands_all = false;  ///< No job is Way::copied. One that gets a slot in VRAM is split, yet copied whole.
  std::span<const ExpertId> for_link{};  ///< Their copies have begun, and do not count.
};

class JobList {
 public:
  JobList(const ExpertSet& experts, tier::Tier nearest)
      : experts_{experts}, nearest_{nearest}, counts_(experts.shape.experts) {
    jobs_.reserve(counts_.size());
  }

  /// Starts a turn of the cache. The result is ordered by Way.
  std::span<const ExpertJob> make(std::uint32_t layer, std::span<const Choice> choices, const Sharing& sharing,
                                  ExpertCache& cache, ExpertTraffic& traffic) {
    cache.start_turn();
    gather(layer, choices, cache, traffic);
    // Copying suits experts with many rows, and those that are worth keeping.
    const auto order = [&](const ExpertJob& job) {
      return std::tuple{job.way, ~job.rows, -cache.worth(job.id), job.id};
    };
    std::ranges::sort(jobs_, {}, order);

    place_misses_in_ram(with_way(Way::copied), sharing, cache);
    for (ExpertJob& job : with_way(Way::read)) {
      if (!promote(job, ExpertCache::Copy::needed, cache)) cache.admit(job.id);
    }
    for (const ExpertJob& job : jobs_) {
      traffic.on_cpu += cpu_bytes(job);
      if (cache.slots(job.id).vram != nullptr) traffic.copied_too += cpu_bytes(job);
    }
    return jobs_;
  }

 private:
  void gather(std::uint32_t layer, std::span<const Choice> choices, ExpertCache& cache, ExpertTraffic& traffic) {
    std::ranges::fill(counts_, 0);
    for (const Choice& choice : choices) ++counts_.at(choice.expert);
    jobs_.clear();
    for (std::uint32_t expert = 0; expert < counts_.size(); ++expert) {
      if (counts_[expert] == 0) continue;
      const ExpertId id = layer * experts_.shape.experts + expert;
      const bool came_early = cache.is_held(id);
      cache.use(id, counts_[expert]);
      const auto [vram, ram] = cache.slots(id);
      const tier::Tier tier = vram != nullptr ? tier::Tier::vram : ram != nullptr ? tier::Tier::ram : tier::Tier::disk;
      const tier::Tier below = tier == tier::Tier::vram ? tier::Tier::ram : tier::Tier::disk;
      traffic.found[came_early ? below : tier] += file_bytes(experts_[id]);
      if (came_early && below == tier::Tier::disk) traffic.read_in_vain -= file_bytes(experts_[id]);
      jobs_.push_back({id, counts_[expert],
                       tier == nearest_          ? Way::in_place
                       : tier == tier::Tier::ram ? Way::copied
                                                 : Way::read});
    }
  }

  std::span<ExpertJob> with_way(Way way) { return std::ranges::equal_range(jobs_, way, {}, &ExpertJob::way); }

  static bool promote(ExpertJob& job, ExpertCache::Copy copy, ExpertCache& cache) {
    const auto promotion = cache.promote(job.id, copy);
    if (!promotion) return false;
    job.loser = promotion->loser;
    if (promotion->writes_back) job.written_back = job.loser;
    return true;
  }

  void place_misses_in_ram(std::span<ExpertJob> misses, const Sharing& sharing, ExpertCache& cache) {
    for (const ExpertId id : sharing.for_link) {
      const auto job = std::ranges::find(misses, id, &ExpertJob::id);
      if (job == misses.end()) continue;
      promote(*job, ExpertCache::Copy::needed, cache);
      std::rotate(misses.begin(), job, job + 1);
      misses = misses.subspan(1);
    }
    std::size_t promoted = 0;
    if (sharing.cpu_share > 0) {
      for (auto job = misses.begin(); job != misses.end(); ++job) {
        if (promote(*job, ExpertCache::Copy::extra, cache)) std::rotate(misses.begin() + promoted++, job, job + 1);
      }
      share_out(misses, promoted, sharing);
    }
    for (ExpertJob& job : misses.subspan(promoted)) {
      if (job.way == Way::copied) promote(job, ExpertCache::Copy::needed, cache);
    }
  }

  /// Hands the CPU more, from the last job on, while that lets the later of CPU and link finish sooner. Their speeds
  /// are as the share is to the rest. The first `fixed` jobs must be copied.
  void share_out(std::span<ExpertJob> misses, std::size_t fixed, const Sharing& sharing) const {
    const double share = sharing.cpu_share;
    double cpu = 0;
    double link = 0;
    for (const ExpertJob& job : misses) link += file_bytes(experts_[job.id]) * (job.written_back ? 2 : 1);
    if (sharing.cpu_expands_all) {
      for (ExpertJob& job : misses.first(fixed)) {
        job.way = Way::split;
        cpu += static_cast<double>(cpu_bytes(job));
      }
    }
    for (const Way way : {Way::split, Way::computed}) {
      for (std::size_t index = misses.size(); index-- > fixed;) {
        ExpertJob& job = misses[index];
        const auto more = static_cast<double>(cpu_bytes({job.id, job.rows, way}) - cpu_bytes(job));
        const bool must = way == Way::split && sharing.cpu_expands_all;
        if (!must && (cpu + more) * (1 - share) > link * share) return;
        job.way = way;
        cpu += more;
        link -= more;
      }
    }
  }

  std::uint64_t cpu_bytes(const ExpertJob& job) const {
    const Expert& expert = experts_[job.id];
    if (job.way == Way::split) return file_bytes(expert) - expert[down_slice].extent.bytes;
    return job.way == Way::computed ? file_bytes(expert) : 0;
  }

  const ExpertSet& experts_;
  tier::Tier nearest_;
  std::vector<std::uint32_t> counts_;
  std::vector<ExpertJob> jobs_;
};

/// A Mixture's, which it shares with its helpers.
struct ExpertBooks {
  const ExpertSet& experts;
  ExpertCache& cache;
  JobList& jobs;
  ExpertTraffic& traffic;
};

}  // namespace ntx::detail
