// Keeps the link busy between two exchanges, with the down matrix of an expert that the next layer will probably miss.
// Whether it comes in time changes no bit, since the device multiplies by that matrix either way.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "ntx/core/thread_pool.hpp"
#include "ntx/device/device.hpp"
#include "ntx/weights/experts/expert_set.hpp"

namespace ntx::detail {

class EarlyCopy {
 public:
  /// One layer's is filled while the last one's is in use.
  static constexpr std::size_t slots = 2;

  /// The first bytes of an expert's down matrix, in a slot of VRAM.
  struct Arrival {
    std::byte* slot = nullptr;
    std::uint64_t bytes = 0;
  };

  /// `spare` is its slots. If that is empty, nothing is copied.
  EarlyCopy(const ExpertSet& experts, std::span<std::byte> spare, Device& device)
      : experts_{experts}, spare_{spare}, device_{device}, copied_{device.make_event()} {}

  void start_pass() {
    most_bytes_ = std::max(most_bytes_, least_bytes);
    expected_.reset();
  }
  /// Other passes have other uses for the slots.
  void end_pass() {
    if (std::exchange(is_under_way_, false)) device_.finish(Queue::copy);
  }

  /// From the expert's slot in RAM. The device has routed the layer before the expert's.
  void start(ExpertId id, std::byte* ram) {
    if (spare_.empty() || most_bytes_ < least_bytes) return;
    if (is_under_way_ && !copied_->reached()) return shorten();
    const Expert& expert = experts_[id];
    arrival_ = {&spare_[experts_.layer_of(id) % slots * (spare_.size() / slots)],
                std::min(expert[down_slice].extent.bytes, round_down(most_bytes_, page_bytes))};
    device_.upload(Queue::copy, slices_in_vram(expert, arrival_.slot)[down_slice],
                   {slices_in_ram(expert, ram)[down_slice], arrival_.bytes});
    is_under_way_ = true;
    copied_->record(Queue::copy);
    expected_ = id;
  }

  /// Has no slot unless that expert was started last, and has come. The wait is short, since a driver may hold the copy
  /// back until the pass ends.
  Arrival take(ExpertId id) {
    if (expected_ != id) return {};
    is_under_way_ = !copied_->reached();
    if (!is_under_way_) {
      most_bytes_ = std::max(most_bytes_, arrival_.bytes + std::max(arrival_.bytes / 64, page_bytes));
      return arrival_;
    }
    shorten();
    const Stopwatch waiting;
    spin_until([&] {
      is_under_way_ = !copied_->reached();
      return !is_under_way_ || waiting.seconds() > patience_seconds;
    });
    return is_under_way_ ? Arrival{} : arrival_;
  }

 private:
  /// A shorter copy is not worth its calls to the driver, and ends the copies of this pass.
  static constexpr std::uint64_t least_bytes = kib(128);
  static constexpr double patience_seconds = 15e-6;

  void shorten() { most_bytes_ = std::min(most_bytes_, arrival_.bytes) / 8 * 7; }

  const ExpertSet& experts_;
  std::span<std::byte> spare_;
  Device& device_;
  std::unique_ptr<Event> copied_;
  std::uint64_t most_bytes_ = mib(1);  // Settles at what the link carries between two layers.
  bool is_under_way_ = false;
  std::optional<ExpertId> expected_;
  Arrival arrival_;
};

}  // namespace ntx::detail
