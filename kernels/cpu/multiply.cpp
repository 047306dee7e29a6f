#include "multiply.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <optional>

namespace ntx::detail::cpu {
namespace {

// A task starts with a cold prefetcher and a contended counter, which favours long ones. A batch passes over a task's
// weights several times, so they should stay in the second-level cache.
constexpr std::uint64_t least_task_bytes = kib(16);
constexpr std::uint64_t most_task_bytes = kib(512);
constexpr std::uint64_t most_batch_task_bytes = kib(192);
constexpr unsigned tasks_per_thread = 4;
// Threads finish up to a task apart, so the last task of each is cut into pieces of about this size.
constexpr std::uint64_t last_task_bytes = kib(48);

Tasks cut_for(unsigned threads, const Operand& operand, std::span<const Product> products, GroupSet left_out) {
  const std::uint64_t bytes = Tasks::count_groups(operand, left_out) * weight_bytes(operand, products);
  const std::uint64_t task_bytes = std::clamp(bytes / (threads * tasks_per_thread), least_task_bytes,
                                              operand.rows_a_matrix() == 1 ? most_task_bytes : most_batch_task_bytes);
  const std::size_t pieces = threads > 1 ? std::max<std::uint64_t>(task_bytes / last_task_bytes, 1) : 1;
  return {operand, products, task_bytes, {threads, pieces}, left_out};
}

/// Gives each thread the pieces that it has fetched, then the other groups' tasks, and then any pieces that are left.
class Claims {
  using Pieces = FetchedGroups::Pieces;

 public:
  /// Of the pieces, only those `wanted` count.
  Claims(const Tasks& pieces, Pieces wanted, const Tasks& others)
      : pieces_{pieces}, others_{others}, size_{std::popcount(wanted) + others.size()}, unclaimed_{wanted} {}

  std::size_t size() const { return size_; }

  /// There may be size() calls.
  Task next(Pieces own) {
    if (const auto piece = claim(own)) return pieces_[*piece];
    if (const std::size_t index = next_other_.fetch_add(1, std::memory_order_relaxed); index < others_.size())
      return others_[index];
    return pieces_[claim(~Pieces{0}).value_or(0)];
  }

 private:
  std::optional<int> claim(Pieces wanted) {
    for (Pieces left = unclaimed_.load(std::memory_order_relaxed); (left & wanted) != 0;) {
      const int piece = std::countr_zero(left & wanted);
      if (unclaimed_.compare_exchange_weak(left, left & ~(Pieces{1} << piece), std::memory_order_relaxed)) return piece;
    }
    return std::nullopt;
  }

  const Tasks& pieces_;
  const Tasks& others_;
  std::size_t size_;
  alignas(64) std::atomic<Pieces> unclaimed_;
  std::atomic<std::size_t> next_other_{0};
};

/// `task_for` takes the pool's index and thread.
template <class TaskFor>
void run_tasks(const InstructionSet& set, ThreadPool& pool, std::size_t count, const TaskFor& task_for,
               const CallerWork& caller) {
  std::atomic<bool> prepared = !caller.prepare;
  const auto run = [&](std::size_t index, unsigned thread) {
    const Task task = task_for(index, thread);
    if (task.product.out.width == 0) return;
    fetch_until(prepared, task);
    spin_until([&] { return prepared.load(std::memory_order_acquire); });
    const CpuKernel& kernel = task.product.format->cpu;
    const CpuKernel::Multiply tuned = kernel.*set.multiply;
    (tuned != nullptr ? tuned : kernel.portable)(task.operand, task.product);
  };
  pool.for_each(count, run, [&] {
    run_and_flag(caller.prepare, prepared);
    if (caller.meanwhile) caller.meanwhile();
  });
}

}  // namespace

void multiply(const InstructionSet& set, ThreadPool& pool, const Operand& operand, std::span<const Product> products,
              const FetchedGroups& fetched, const CallerWork& caller) {
  const FetchedGroups::Found found = fetched.find_in(operand, products);
  const Tasks tasks = cut_for(pool.in_use(), operand, products, found.places);
  if (found.places == 0)
    return run_tasks(set, pool, tasks.size(), [&](std::size_t index, unsigned) { return tasks[index]; }, caller);
  Operand as_fetched = operand;
  as_fetched.grouping = {found.groups.data(), fetched.count(), 1};
  const Tasks pieces = fetched.cut_into_pieces(as_fetched, products);
  Claims claims{pieces, found.pieces, tasks};
  const auto next = [&](std::size_t /*index*/, unsigned thread) { return claims.next(fetched.of_thread(thread)); };
  run_tasks(set, pool, claims.size(), next, caller);
}

}  // namespace ntx::detail::cpu
