// Brings one layer's waves from disk and RAM to the device, as far ahead as the rings allow.
#pragma once

#include <optional>
#include <span>

#include "ntx/core/thread_pool.hpp"
#include "ntx/weights/experts/waves.hpp"
#include "ntx/weights/read_queue.hpp"

namespace ntx::detail {

/// By wave.
struct WaveEvents {
  explicit WaveEvents(Device& device) : arrived{device}, used{device} {}

  RingEvents arrived;
  RingEvents used;
};

inline void start_reading(ReadQueue& reads, const Expert& expert, const SliceAddresses& to, std::size_t alignment) {
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (const Extent& extent = expert[i].extent; extent.bytes > 0)
      reads.start(extent, to[i] - extent.offset % alignment);
  }
}

class Delivery {
 public:
  /// Starts the reads.
  Delivery(const WavePlan& plan, const ExpertSet& experts, const ExpertCache& cache, const WaveEvents& events,
           Reader& io, Device& device)
      : waves_{plan.waves()},
        jobs_{plan.jobs()},
        experts_{experts},
        cache_{cache},
        events_{events},
        device_{device},
        alignment_{io.alignment()},
        reads_{io, device.info().own_memory},
        unread_{static_cast<std::size_t>(std::ranges::find(jobs_, Way::read, &ExpertJob::way) - jobs_.begin())} {
    start_reads();
  }

  /// Null after the last.
  const Wave* next() const { return used_ < waves_.size() ? &waves_[used_] : nullptr; }

  /// Starts the copies that need no wait on this thread.
  void send_ahead() {
    while (sent_ < waves_.size() && waves_[sent_].way != Way::read && waves_[sent_].device_after <= used_) send();
  }

  /// Calls `use` with the next wave, whose weights are in place for work that joins the compute queue.
  template <class Use>
  void deliver(const Use& use) {
    if (sent_ == used_) send();
    const Wave& wave = waves_[used_];
    if (is_copied(wave)) events_.arrived[used_].hold(Queue::compute);
    use(wave);
    // An event costs a launch's overlap with the next, so it is there only if a later wave needs this one's room.
    if (std::ranges::any_of(waves_, [&](const Wave& later) { return later.device_after == used_ + 1; }))
      events_.used[used_].record(Queue::compute);
    ++used_;
    start_reads();
    send_ahead();
  }

 private:
  bool is_copied(const Wave& wave) const {
    return device_.info().own_memory && wave.way != Way::in_place && wave.way != Way::computed;
  }

  bool staging_is_free(std::uint32_t after) const {
    if (!device_.info().own_memory) return after <= used_;
    return after == 0 || (after <= sent_ && events_.arrived[after - 1].reached());
  }

  void start_reads() {
    while (unread_ < jobs_.size() && reads_.size() + std::tuple_size_v<Expert> <= Ring::depth &&
           staging_is_free(jobs_[unread_].staging_after)) {
      const PlacedJob& job = jobs_[unread_++];
      start_reading(reads_, experts_[job.id], job.on_host, alignment_);
    }
  }

  void send() {
    const Wave& wave = waves_[sent_];
    if (wave.device_after > 0) events_.used[wave.device_after - 1].hold(Queue::copy);
    for (std::size_t job = wave.first_job; wave.way != Way::in_place && job < wave.first_job + wave.jobs; ++job) {
      if (const std::optional<ExpertId> loser = jobs_[job].written_back)
        write_back_expert(device_, experts_[*loser], {cache_.slots(jobs_[job].id).vram, cache_.slots(*loser).ram});
      send(job);
    }
    if (is_copied(wave)) events_.arrived[sent_].record(Queue::copy);
    ++sent_;
  }

  void send(std::size_t index) {
    const PlacedJob& job = jobs_[index];
    for (unsigned turn = 0; unread_ <= index; relax(turn++)) start_reads();
    for (std::size_t i = 0; i < job.on_host.size(); ++i) {
      if (job.way == Way::read) reads_.finish();
      if (job.on_device[i] != nullptr)
        device_.upload(Queue::copy, job.on_device[i], {job.on_host[i], experts_[job.id][i].extent.bytes});
      if (job.way == Way::read) start_reads();
    }
  }

  std::span<const Wave> waves_;
  std::span<const PlacedJob> jobs_;
  const ExpertSet& experts_;
  const ExpertCache& cache_;
  const WaveEvents& events_;
  Device& device_;
  std::size_t alignment_;
  ReadQueue reads_;
  std::size_t unread_;  // The first job whose reads have not started.
  std::uint32_t sent_ = 0;
  std::uint32_t used_ = 0;
};

}  // namespace ntx::detail
