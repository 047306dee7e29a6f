// The addresses by which a GPU reaches pinned memory, where they are not the host's, as under WSL2.
#pragma once

#include <cstddef>
#include <functional>
#include <iterator>
#include <map>
#include <mutex>
#include <span>

namespace ntx::detail {

/// Any thread may use it.
class PinnedAddresses {
 public:
  void add(std::span<const std::byte> on_host, std::byte* on_device) {
    const std::scoped_lock lock{mutex_};
    ranges_[on_host.data()] = {on_host.data() + on_host.size(), on_device};
  }
  void remove(const std::byte* on_host) {
    const std::scoped_lock lock{mutex_};
    ranges_.erase(on_host);
  }

  /// An address outside the ranges stays as it is.
  template <class T>
  T* for_device(T* address) const {
    const auto* const byte = reinterpret_cast<const std::byte*>(address);
    const std::scoped_lock lock{mutex_};
    const auto after = ranges_.upper_bound(byte);
    if (after == ranges_.begin()) return address;
    const auto& [start, range] = *std::prev(after);
    return std::less{}(byte, range.end) ? reinterpret_cast<T*>(range.on_device + (byte - start)) : address;
  }

 private:
  struct Range {
    const std::byte* end;
    std::byte* on_device;
  };

  mutable std::mutex mutex_;
  std::map<const std::byte*, Range> ranges_;
};

}  // namespace ntx::detail
