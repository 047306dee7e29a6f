#pragma once

#include "ntx/core/pages.hpp"
#include "ntx/device/device.hpp"

namespace ntx::detail {

/// Host memory that a device copies from and to. It is pinned if that is allowed; copies work either way.
class HostBuffer {
 public:
  HostBuffer(Device& device, std::size_t bytes)
      : pages_{round_up(bytes, page_bytes)},
        pin_{pages_.size() > 0 ? device.pin(pages_.span(), HostMemory::anonymous) : Pin{}},
        reachable_{pin_ && device.info().reaches_pinned} {}

  bool pinned() const { return static_cast<bool>(pin_); }
  /// Whether it may take part in a Handover.
  bool reachable() const { return reachable_; }
  std::byte* data() const { return pages_.data(); }
  std::span<std::byte> span() const { return pages_.span(); }

  /// Copies whole floats to the device on its compute queue. A kernel does it if it can, since a copy would wait behind
  /// the weights that are on the link.
  void send(Device& device, std::size_t offset, std::byte* to, std::size_t bytes) const {
    if (!reachable_) return device.upload(Queue::compute, to, span().subspan(offset, bytes));
    const auto floats = static_cast<std::uint32_t>(bytes / sizeof(float));
    const Handover all{{reinterpret_cast<float*>(data() + offset), 1, floats},
                       {reinterpret_cast<float*>(to), 1, floats}};
    device.hand_over({&all, 1});
  }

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
