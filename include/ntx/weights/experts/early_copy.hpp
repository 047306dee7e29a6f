// Keeps the link busy between two exchanges, with experts that the next layer will probably miss. Whether they come in
// time changes no bit, since the device multiplies by the same matrices either way.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "ntx/core/thread_pool.hpp"
#include "ntx/device/exchange.hpp"
#include "ntx/weights/experts/cache.hpp"
#include "ntx/weights/experts/sharing.hpp"

namespace ntx::detail {

class EarlyCopy {
 public:
  static constexpr std::size_t most_experts = 3;

  /// A slot of the ring, and how many of each slice's first bytes it has.
  struct Arrival {
    std::byte* slot = nullptr;
    std::array<std::uint64_t, 3> bytes{};
  };

  /// It takes slots of `ring` that a pass's misses leave free.
  EarlyCopy(const ExpertSet& experts, const ExpertCache& cache, std::span<std::byte> ring, Device& device)
      : experts_{experts},
        cache_{cache},
        ring_{ring},
        slot_bytes_{slot_size(experts.all).vram},
        device_{device},
        copied_{device.make_event()} {
    sent_.reserve(most_experts);
  }

  /// The pass may fill so many of the ring's slots with misses.
  void start_pass(std::size_t choices) {
    // One layer's slots are filled while the last one's are in use.
    slots_ = std::min(left_after(ring_.size() / slot_bytes_, choices) / 2, most_experts);
    first_slot_ = choices;
    most_bytes_ = std::max(most_bytes_, least_bytes);
    sent_.clear();
  }
  /// Other passes have other uses for the slots.
  void end_pass() {
    if (std::exchange(is_under_way_, false)) device_.finish(Queue::copy);
  }

  /// Sends what the jobs would copy, as far as such copies have lately come in time. Their experts lie in RAM, and the
  /// device has routed the layer before theirs.
  void start(std::span<const ExpertJob> likely) {
    sent_.clear();
    if (likely.empty() || likely.front().way == Way::computed || slots_ == 0 || most_bytes_ < least_bytes) return;
    if (is_under_way_ && !copied_->reached()) return shorten();
    bytes_ = 0;
    is_under_way_ = true;
    likely = likely.first(std::min(likely.size(), slots_));
    const std::size_t first_slot = first_slot_ + experts_.layer_of(likely.front().id) % 2 * slots_;
    for (const ExpertJob& job : likely) sent_.push_back({job.id, {&ring_[(first_slot + sent_.size()) * slot_bytes_]}});
    // Down goes first, since the device needs it also if more misses give the CPU all of gate and up.
    for (const std::size_t slice : {down_slice, std::size_t{0}, std::size_t{1}}) {
      for (std::size_t index = 0; index < likely.size(); ++index) send(likely[index], slice, sent_[index].early);
    }
    copied_->record(Queue::copy);
  }

  /// What has come of an expert of that layer.
  Arrival take(ExpertId id) {
    const auto sent = std::ranges::find(sent_, id, &Sent::id);
    if (sent == sent_.end() || sent->early.bytes[down_slice] == 0) return {};
    if (!is_under_way_ || await()) return sent->early;
    sent_.clear();
    return {};
  }

 private:
  /// A shorter copy is not worth its calls to the driver, and ends the copies of this pass.
  static constexpr std::uint64_t least_bytes = kib(128);
  static constexpr double patience_seconds = 15e-6;

  struct Sent {
    ExpertId id;
    Arrival early;
  };

  void send(const ExpertJob& job, std::size_t slice, Arrival& early) {
    const std::uint64_t room = round_down(most_bytes_ - bytes_, page_bytes);
    const std::uint64_t bytes = std::min(copied_bytes(experts_, job, slice), room);
    if (room < least_bytes || bytes == 0) return;
    const Expert& expert = experts_[job.id];
    device_.upload(Queue::copy, slices_in_vram(expert, early.slot)[slice],
                   {slices_in_ram(expert, cache_.slots(job.id).ram)[slice], bytes});
    early.bytes[slice] = bytes;
    bytes_ += bytes;
  }

  /// The wait is short, since a driver may hold the copy back until the pass ends.
  bool await() {
    is_under_way_ = !copied_->reached();
    if (!is_under_way_) {
      if (most_bytes_ - bytes_ < 2 * least_bytes) most_bytes_ += std::max(most_bytes_ / 64, page_bytes);
      return true;
    }
    shorten();
    const Stopwatch waiting;
    spin_until([&] {
      is_under_way_ = !copied_->reached();
      return !is_under_way_ || waiting.seconds() > patience_seconds;
    });
    return !is_under_way_;
  }

  void shorten() { most_bytes_ = std::min(most_bytes_, bytes_) / 8 * 7; }

  const ExpertSet& experts_;
  const ExpertCache& cache_;
  std::span<std::byte> ring_;
  std::uint64_t slot_bytes_;
  Device& device_;
  std::unique_ptr<Event> copied_;
  std::size_t first_slot_ = 0;
  std::size_t slots_ = 0;              // For one layer.
  std::uint64_t most_bytes_ = mib(1);  // Settles at what the link carries between two layers.
  std::uint64_t bytes_ = 0;            // Of the last copies.
  bool is_under_way_ = false;
  std::vector<Sent> sent_;
};

}  // namespace ntx::detail
