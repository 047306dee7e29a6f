// Memory would lie idle while the threads wait for a GPU, so they spend that time pulling weights into their caches.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "ntx/core/thread_pool.hpp"
#include "ntx/device/device.hpp"
#include "tasks.hpp"

namespace ntx::detail::cpu {

/// Returns once `stop` is set, or all of the task's weights have been asked for.
void fetch_until(const std::atomic<bool>& stop, const Task& task);

/// Sets `done` after `work`, which may be empty. Also after an exception, since the other threads' tasks must end.
void run_and_flag(const std::function<void()>& work, std::atomic<bool>& done);

/// Which thread has which piece of a few groups' weights in its cache. Another core's cache is no nearer than RAM, so
/// the same thread should multiply it.
class FetchedGroups {
 public:
  /// A bit for each piece.
  using Pieces = std::uint64_t;

  /// Those of the groups that an operand has.
  struct Found {
    GroupSet places = 0;
    Pieces pieces = 0;
    std::array<RowGroup, HostDevice::most_fetched_groups> groups{};  ///< The operand's, in the order of the fetch.
  };

  explicit FetchedGroups(unsigned threads) : of_threads_(threads) {}

  /// As HostDevice::fetch_during().
  void fetch_during(ThreadPool& pool, const Operand& operand, std::span<const Product> products,
                    const std::function<void()>& meanwhile);

  Found find_in(const Operand& operand, std::span<const Product> products) const;
  /// For an operand with the groups in the order of the fetch.
  Tasks cut_into_pieces(const Operand& operand, std::span<const Product> products) const {
    return {operand, products, piece_bytes_};
  }
  std::uint32_t count() const { return count_; }
  Pieces of_thread(unsigned thread) const { return of_threads_[thread]; }

 private:
  std::array<const std::byte*, HostDevice::most_fetched_groups> first_weights_{};
  std::uint32_t count_ = 0;
  std::uint64_t piece_bytes_ = 0;
  std::size_t pieces_a_group_ = 0;
  std::vector<Pieces> of_threads_;
};

}  // namespace ntx::detail::cpu
