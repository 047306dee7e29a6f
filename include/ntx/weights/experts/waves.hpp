// Puts a layer's jobs into waves, which are launched one after another, and finds every slice a place.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "ntx/weights/experts/jobs.hpp"
#include "ntx/weights/experts/scratch.hpp"
#include "ntx/weights/ring.hpp"

namespace ntx::detail {

/// Where experts without a slot pass through.
struct ExpertRings {
  std::span<std::byte> staging;
  std::span<std::byte> device;   ///< Empty on the CPU device.
  bool reaches_staging = false;  ///< The device's kernels can read it.
};

struct PlacedJob : ExpertJob {
  SliceAddresses on_host{};         ///< Null if they are not needed.
  SliceAddresses on_device{};       ///< Null for those that the host multiplies by.
  std::uint32_t staging_after = 0;  ///< Its read can start once so many waves have left the staging ring.
};

/// Jobs that go the same way and have the same formats.
struct Wave {
  Way way = Way::in_place;
  std::uint32_t first_job = 0, jobs = 0;
  std::uint32_t first_row = 0, rows = 0;
  std::uint32_t first_group = 0, groups = 0;
  std::uint32_t device_after = 0;  ///< Its copies can start once so many waves are done.
};

/// It chooses the kernels, and so their rounding, and must not depend on what is cached.
inline std::uint32_t tile_rows_for(const ExpertShape& shape, std::uint32_t rows, bool tiles_groups) {
  if (rows <= (tiles_groups ? most_lone_rows(shape) : 1)) return 1;
  const std::uint32_t mean = rows * shape.used / shape.experts;
  return mean <= 6 ? 16 : mean <= 16 ? 32 : mean <= 48 ? 64 : 128;
}

class WavePlan {
 public:
  /// `table` is on the host.
  WavePlan(const ExpertSet& experts, const ExpertRings& rings, std::uint32_t batch, bool tiles_groups, std::byte* table)
      : experts_{experts},
        rings_{rings},
        most_rows_{most_wave_rows(experts.shape, batch)},
        tiles_groups_{tiles_groups},
        table_{table},
        next_places_(experts.shape.experts) {
    jobs_.reserve(next_places_.size());
    waves_.reserve(next_places_.size());
    for (RingUse* use : {&staging_, &device_}) use->waves.reserve(next_places_.size());
  }

  /// Fills the table too.
  void make(std::span<const ExpertJob> jobs, std::span<const Choice> choices, const ExpertCache& cache) {
    const ExpertShape& shape = experts_.shape;
    const auto rows = static_cast<std::uint32_t>(choices.size() / shape.used);
    const TableLayout layout{shape, rows};
    groups_ = reinterpret_cast<RowGroup*>(table_ + layout.groups);
    tile_rows_ = tile_rows_for(shape, rows, tiles_groups_);
    jobs_.clear();
    waves_.clear();
    staging_.restart(rings_.staging, page_bytes);
    device_.restart(rings_.device, segment_alignment);
    for (const ExpertJob& job : jobs) add(job, cache.slots(job.id));

    auto* const places = reinterpret_cast<std::uint32_t*>(table_ + layout.places);
    auto* const source_rows = reinterpret_cast<std::uint32_t*>(table_ + layout.source_rows);
    for (std::uint32_t index = 0; index < choices.size(); ++index) {
      places[index] = next_places_[choices[index].expert]++;
      source_rows[places[index]] = index / shape.used;
    }
  }

  std::span<const Wave> waves() const { return waves_; }
  std::span<const PlacedJob> jobs() const { return jobs_; }
  std::uint32_t tile_rows() const { return tile_rows_; }

 private:
  /// A layer starts with empty rings, since the device has finished the last one.
  struct RingUse {
    struct Space {
      std::byte* data = nullptr;
      std::uint32_t after = 0;  // In waves.
    };

    void restart(std::span<std::byte> all, std::size_t alignment) {
      memory = all;
      ring = {memory.size(), alignment};
      waves.clear();
    }
    Space take(std::uint64_t bytes) {
      const auto [offset, after] = ring.take(bytes);
      in_last_wave += bytes;
      return {memory.data() + offset, after > 0 ? waves[after - 1] + 1 : 0};
    }
    /// Small waves let a ring fill while it drains.
    bool wave_is_full() const { return in_last_wave > memory.size() / 4; }

    std::span<std::byte> memory;
    Ring ring{0, 1};
    std::vector<std::uint32_t> waves;  // That of each piece that was taken.
    std::uint64_t in_last_wave = 0;
  };

  void add(const ExpertJob& job, const ExpertSlots& slots) {
    const Expert& expert = experts_[job.id];
    const bool gpu = !rings_.device.empty();
    bool joins = !waves_.empty() && waves_.back().way == job.way && waves_.back().rows + job.rows <= most_rows_ &&
                 same_formats(expert, experts_[jobs_.back().id]) && !staging_.wave_is_full() && !device_.wave_is_full();
    // The CPU should start on an expert as soon as it is read.
    joins &= gpu || job.way != Way::read;
    if (!joins) staging_.in_last_wave = device_.in_last_wave = 0;

    RingUse::Space staged;
    RingUse::Space passing;
    PlacedJob placed{job};
    if (job.way == Way::read && slots.ram == nullptr) staged = staging_.take(slot_size(expert).ram);
    if (std::byte* const ram = slots.ram != nullptr ? slots.ram : staged.data)
      placed.on_host = slices_in_ram(expert, ram);
    if (slots.vram != nullptr) {
      placed.on_device = slices_in_vram(expert, slots.vram);
    } else if (job.way == Way::split) {
      passing = device_.take(expert[down_slice].extent.bytes);
      placed.on_device[down_slice] = passing.data;
    } else if (gpu && job.way != Way::computed) {
      passing = device_.take(slot_size(expert).vram);
      placed.on_device = slices_in_vram(expert, passing.data);
    }
    placed.staging_after = staged.after;

    // A wave cannot wait for itself.
    if (!joins || std::max(staged.after, passing.after) >= waves_.size()) open_wave(job.way);
    const auto index = static_cast<std::uint32_t>(waves_.size() - 1);
    if (staged.data != nullptr) staging_.waves.push_back(index);
    if (passing.data != nullptr) device_.waves.push_back(index);
    waves_.back().device_after = std::max(waves_.back().device_after, passing.after);
    append(jobs_.emplace_back(placed), waves_.back());
  }

  void open_wave(Way way) {
    const Wave last = waves_.empty() ? Wave{} : waves_.back();
    waves_.push_back({.way = way,
                      .first_job = last.first_job + last.jobs,
                      .first_row = last.first_row + last.rows,
                      .first_group = last.first_group + last.groups});
  }

  /// A group's rows count from its wave's first.
  void append(const PlacedJob& job, Wave& wave) {
    RowGroup whole{.expert = static_cast<std::uint16_t>(job.id % experts_.shape.experts)};
    for (std::size_t i = 0; i < job.on_device.size(); ++i)
      whole.weights[i] = job.on_device[i] != nullptr ? job.on_device[i] : job.on_host[i];
    next_places_[whole.expert] = wave.first_row + wave.rows;
    for (const std::uint32_t end = wave.rows + job.rows; wave.rows < end;) {
      const std::uint32_t room =
          tiles_groups_ ? tile_rows_ - wave.rows % std::min(tile_rows_, RowGroup::tile_alignment) : job.rows;
      const std::uint32_t rows = std::min(room, end - wave.rows);
      groups_[wave.first_group + wave.groups++] = whole.of_rows(wave.rows, rows);
      wave.rows += rows;
    }
    ++wave.jobs;
  }

  const ExpertSet& experts_;
  ExpertRings rings_;
  std::uint32_t most_rows_;
  bool tiles_groups_;
  std::byte* table_;
  RowGroup* groups_ = nullptr;
  std::uint32_t tile_rows_ = 1;
  std::vector<std::uint32_t> next_places_;  // By expert.
  std::vector<PlacedJob> jobs_;
  std::vector<Wave> waves_;
  RingUse staging_;
  RingUse device_;
};

}  // namespace ntx::detail
