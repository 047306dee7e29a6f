// Products of single rows and a few experts, for which a GPU is waiting.
//
// Each worker owns the same slice of every expert. It can so fetch that into its cache while the choice is still a
// guess: another core's cache is no nearer than RAM. The calling thread, which has the GPU to see to, owns nothing.
// Whoever is done takes small pieces from the end of another's work, so that all finish within a microsecond or two.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "instruction_set.hpp"
#include "lone_slices.hpp"
#include "ntx/core/thread_pool.hpp"
#include "ntx/device/device.hpp"

namespace ntx::detail::cpu {

class LoneProducts {
 public:
  LoneProducts(const InstructionSet& set, ThreadPool& pool) : set_{set}, pool_{pool}, progress_(pool.size()) {}

  /// As HostDevice::expect().
  void expect(const LoneWork& likely);
  /// The calling thread runs `meanwhile`. The others call `first` for each index below `count`, and then fetch.
  void work_ahead(std::size_t count, const std::function<void(std::size_t)>& first,
                  const std::function<void()>& meanwhile);
  /// As HostDevice::multiply_lone(). Any thread may call `fill_sequel`.
  void multiply(const Operand& operand, const LoneWork& work, const LoneSequel& sequel,
                const std::function<void()>& fill_sequel, const std::function<bool()>& chore);

 private:
  class Job;

  /// A thread's, through its own slices.
  struct alignas(64) Progress {
    std::array<Unclaimed, 2> unclaimed;  ///< Of the work, and of its sequel.
    std::uint32_t fetched = 0;
  };

  void fetch(unsigned thread, const std::atomic<bool>& stop);

  const InstructionSet& set_;
  ThreadPool& pool_;
  std::vector<Progress> progress_;
  LoneWork likely_;
};

}  // namespace ntx::detail::cpu
