// Decides for each expert that a layer needs how it will be computed, and which slots it gets.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "ntx/device/routing.hpp"
#include "ntx/tier/expert_traffic.hpp"
#include "ntx/weights/experts/cache.hpp"
#include "ntx/weights/experts/sharing.hpp"

namespace ntx::detail {

inline tier::Tier nearest_tier(const DeviceInfo& device) {
  return device.own_memory ? tier::Tier::vram : tier::Tier::ram;
}

class JobList {
 public:
  JobList(const ExpertSet& experts, tier::Tier nearest)
      : experts_{experts}, nearest_{nearest}, counts_(experts.shape.experts) {
    jobs_.reserve(counts_.size());
  }

  /// The cache has started the turn. The result is ordered by Way.
  std::span<const ExpertJob> make(std::uint32_t layer, std::span<const Choice> choices, const Sharing& sharing,
                                  ExpertCache& cache, ExpertTraffic& traffic) {
    gather(layer, choices, sharing, cache, traffic);
    // Copying suits experts with many rows, and those that are worth keeping.
    const auto order = [&](const ExpertJob& job) {
      return std::tuple{job.way, ~job.rows, -cache.worth(job.id), job.id};
    };
    std::ranges::sort(jobs_, {}, order);

    place_misses_in_ram(with_way(Way::copied), sharing, cache);
    for (ExpertJob& job : with_way(Way::read)) {
      if (!promote(job, ExpertCache::Copy::needed, cache)) cache.admit_from_disk(job.id);
    }
    std::uint32_t cpu_rows = 0;
    for (ExpertJob& job : jobs_) {
      if (!job.needs_cpu()) continue;
      job.first_cpu_row = static_cast<std::uint16_t>(std::exchange(cpu_rows, cpu_rows + job.rows));
      traffic.on_cpu += cpu_bytes(experts_, job);
    }
    return jobs_;
  }

 private:
  void gather(std::uint32_t layer, std::span<const Choice> choices, const Sharing& sharing, ExpertCache& cache,
              ExpertTraffic& traffic) {
    for (const Choice& choice : choices) counts_.at(choice.expert) = 0;
    for (const Choice& choice : choices) ++counts_[choice.expert];
    jobs_.clear();
    for (const Choice& choice : choices) {
      const std::uint32_t rows = std::exchange(counts_[choice.expert], 0);
      if (rows == 0) continue;
      const ExpertId id = layer * experts_.shape.experts + choice.expert;
      const bool came_early = !sharing.is_exchange && cache.is_held(id);
      const bool is_first_use = cache.worth(id) == 0;
      cache.use(id, rows);
      const auto [vram, ram] = cache.slots(id);
      const tier::Tier tier = vram != nullptr ? tier::Tier::vram : ram != nullptr ? tier::Tier::ram : tier::Tier::disk;
      const tier::Tier below = tier == tier::Tier::vram ? tier::Tier::ram : tier::Tier::disk;
      traffic.found[came_early ? below : tier] += file_bytes(experts_[id]);
      if (came_early && below == tier::Tier::disk) traffic.read_in_vain -= file_bytes(experts_[id]);
      jobs_.push_back({id, rows,
                       tier == nearest_          ? Way::in_place
                       : tier == tier::Tier::ram ? Way::copied
                                                 : Way::read,
                       is_first_use});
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
    auto rest = misses.begin();
    for (const ExpertId id : sharing.for_link) {
      const auto job = std::ranges::find(rest, misses.end(), id, &ExpertJob::id);
      if (job != misses.end()) std::rotate(rest++, job, job + 1);
    }
    std::size_t promoted = 0;
    if (sharing.cpu_share > 0) {
      // A cold cache would take every miss, and leave the CPU idle. First uses get only the link's share.
      const double room = std::round((1 - sharing.cpu_share) * static_cast<double>(misses.size()));
      for (auto job = misses.begin(); job != misses.end(); ++job) {
        if (job->is_first_use && static_cast<double>(promoted) >= room) continue;
        if (promote(*job, ExpertCache::Copy::extra, cache)) std::rotate(misses.begin() + promoted++, job, job + 1);
      }
      share_out(experts_, misses, promoted, sharing);
    }
    for (ExpertJob& job : misses.subspan(promoted)) {
      if (job.way == Way::copied) promote(job, ExpertCache::Copy::needed, cache);
    }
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
