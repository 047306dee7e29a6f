#pragma once

#include "ntx/core/pages.hpp"
#include "ntx/device/device.hpp"

namespace ntx::detail {

/// Host memory that a device copies from and to. It is pinned if that is allowed; copies work either way.
class HostBuffer {
 public:
  HostBuffer(Device& device, std::size_t bytes) : HostBuffer{device, Pages{round_up(bytes, page_bytes)}} {}
  HostBuffer(Device& device, Pages pages)
      : pages_{std::move(pages)},
        pin_{pages_.size() > 0 ? device.pin(pages_.span(), HostMemory::anonymous) : Pin{}},
        reachable_{pin_ && device.info().reaches_pinned} {}

  bool pinned() const { return static_cast<bool>(pin_); }
  /// Whether it may take part in a Handover.
  bool reachable() const { return reachable_; }
  std::byte* data() const { return pages_.data(); }
  std::span<std::byte> span() const { return pages_.span(); }

 private:
  Pages pages_;
  Pin pin_;
  bool reachable_;
};

/// Waits for both queues before memory that they may be using is released. A device that has failed has stopped.
inline void quiesce(Device& device) noexcept {
  for (const Queue queue : {Queue::copy, Queue::compute}) {
    try {
      device.finish(queue);
    } catch (...) {
      continue;
    }
  }
}

}  // namespace ntx::detail
