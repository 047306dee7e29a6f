// Memory would lie idle while the threads wait for a GPU, so they spend that time pulling weights into their caches.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ntx/core/thread_pool.hpp"
#include "tasks.hpp"

namespace ntx::detail::cpu {

/// Returns once `stop` is set, or all of the task's weights have been asked for.
void fetch_until(const std::atomic<bool>& stop, const Task& task);

/// Sets `done` after `work`, which may be empty. Also after an exception, since the other threads' tasks must end.
void run_and_flag(const std::function<void()>& work, std::atomic<bool>& done);

/// Which thread has which piece of one group's weights in its cache. Another core's cache is no nearer than RAM, so
/// the same thread should multiply it.
class FetchedGroup {
 public:
  /// A bit for each piece.
  using Pieces = std::uint64_t;

  explicit FetchedGroup(unsigned threads) : of_threads_(threads) {}

  /// As HostDevice::fetch_during().
  void fetch_during(ThreadPool& pool, const Operand& operand, std::span<const Product> products,
                    const std::function<void()>& meanwhile);

  /// Its place among the operand's groups, if these are the products that were fetched.
  std::optional<std::uint32_t> find_in(const Operand& operand, std::span<const Product> products) const;
  /// For an operand with one group.
  static Tasks cut_into_pieces(const Operand& operand, std::span<const Product> products);
  Pieces of_thread(unsigned thread) const { return of_threads_[thread]; }

 private:
  const std::byte* first_weights_ = nullptr;
  std::vector<Pieces> of_threads_;
};

}  // namespace ntx::detail::cpu
