// Memory would lie idle while the threads wait for a GPU, so they spend that time pulling weights into their caches.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>

namespace ntx::detail::cpu {

/// Returns once `stop` is set, or all the weights have been asked for. It goes through four parts side by side, as the
/// kernels do.
inline void fetch_until(const std::atomic<bool>& stop, std::span<const std::byte> weights) {
  constexpr std::size_t line = 64;
  constexpr std::size_t paced_bytes = 1024;
  const std::size_t quarter = weights.size() / 4;
  for (std::size_t offset = 0; offset < quarter && !stop.load(std::memory_order_relaxed); offset += line) {
    for (std::size_t part = 0; part < 4; ++part) {
      const std::byte* const next = &weights[part * quarter + offset];
      // A Zen drops the prefetches that find its queue full, so a real load now and then sets the pace.
      if (offset % paced_bytes == 0) [[maybe_unused]]
        const std::byte loaded = *static_cast<const volatile std::byte*>(next);
      __builtin_prefetch(next, 0, 2);
    }
  }
}

/// Sets `done` after `work`, which may be empty. Also after an exception, since the other threads' tasks must end.
inline void run_and_flag(const std::function<void()>& work, std::atomic<bool>& done) {
  const auto set = [](std::atomic<bool>* flag) { flag->store(true, std::memory_order_release); };
  const std::unique_ptr<std::atomic<bool>, decltype(set)> setting{&done};
  if (work) work();
}

}  // namespace ntx::detail::cpu
