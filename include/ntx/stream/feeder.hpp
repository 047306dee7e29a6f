// Delivers streamed chunks to the device, ahead of their use.
#pragma once

#include <algorithm>
#include <iterator>
#include <optional>
#include <span>
#include <vector>

#include "ntx/device/host_buffer.hpp"
#include "ntx/stream/stager.hpp"

namespace ntx::detail {

/// Goes round the chunks of a pass without end, so the next pass's first ones are under way before it starts.
/// Copies and kernels are ordered by events; the caller's thread blocks only for a chunk that is still on disk.
/// A device without memory of its own has no ring, and computes on the staging ring in place.
template <io::IoBackend Io>
class Feeder {
 public:
  Feeder(std::span<const Segment> chunks, std::span<std::byte> staging, std::span<std::byte> device_ring, Io& io,
         Device& device)
      : chunks_{chunks}, device_{device}, device_ring_{device_ring}, arrived_{device}, used_{device} {
    std::vector<Segment> staged;
    std::ranges::copy_if(chunks, std::back_inserter(staged), [](const Segment& s) { return s.path == Path::staged; });
    if (!staged.empty()) stager_.emplace(std::move(staged), staging, io, device);
    if (!device_ring_.empty()) slot_ = ring_.take(chunks_.front().extent.bytes);
  }
  Feeder(const Feeder&) = delete;
  Feeder& operator=(const Feeder&) = delete;
  ~Feeder() { quiesce(device_); }

  /// The chunk whose turn it is.
  const Segment& front() const { return chunks_[used_count_ % chunks_.size()]; }

  /// Where work that joins the compute queue from now on finds that chunk.
  const std::byte* acquire() {
    if (device_ring_.empty()) return stager().front();
    if (sent_count_ == used_count_) send();
    prefetch();
    arrived_[used_count_].hold(Queue::compute);
    return places_[used_count_ % Ring::depth];
  }

  /// The work in the compute queue is all that needs that chunk.
  void release() {
    used_[used_count_++].record(Queue::compute);
    if (device_ring_.empty()) {
      stager().release();
    } else {
      prefetch();
    }
  }

  /// Runs `errand` when it has the backend to itself.
  void with_backend(const std::function<void()>& errand) { stager_ ? stager_->run_errand(errand) : errand(); }

 private:
  Stager<Io>& stager() { return *stager_; }  // NOLINT(bugprone-unchecked-optional-access): staged chunks imply one
  const Segment& unsent() const { return chunks_[sent_count_ % chunks_.size()]; }

  void prefetch() {
    while (slot_.after <= used_count_ && (unsent().path != Path::staged || stager().ready())) send();
  }

  void send() {
    const Segment& chunk = unsent();
    const bool staged = chunk.path == Path::staged;
    const std::byte* const source = staged ? stager().front() : chunk.data;
    if (slot_.after > awaited_count_) {
      used_[slot_.after - 1].hold(Queue::copy);
      awaited_count_ = slot_.after;
    }
    std::byte* const place = device_ring_.data() + slot_.offset;
    device_.upload(Queue::copy, place, {source, chunk.extent.bytes});
    arrived_[sent_count_].record(Queue::copy);
    if (staged) stager().release();
    places_[sent_count_++ % Ring::depth] = place;
    slot_ = ring_.take(unsent().extent.bytes);
  }

  std::span<const Segment> chunks_;
  Device& device_;
  std::span<std::byte> device_ring_;
  Ring ring_{device_ring_.size(), segment_alignment};
  Ring::Slot slot_;  // That of unsent().
  RingEvents arrived_;
  RingEvents used_;
  std::array<const std::byte*, Ring::depth> places_{};
  std::uint64_t sent_count_ = 0;
  std::uint64_t used_count_ = 0;
  std::uint64_t awaited_count_ = 0;
  std::optional<Stager<Io>> stager_;
};

}  // namespace ntx::detail
