#include "multiply.hpp"

#include <algorithm>
#include <atomic>

#include "fetch.hpp"
#include "tasks.hpp"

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

Tasks cut_for(unsigned threads, const Operand& operand, std::span<const Product> products) {
  const std::uint64_t bytes = Tasks::count_groups(operand) * weight_bytes(operand, products);
  const std::uint64_t task_bytes = std::clamp(bytes / (threads * tasks_per_thread), least_task_bytes,
                                              operand.rows_a_matrix() == 1 ? most_task_bytes : most_batch_task_bytes);
  const std::size_t pieces = threads > 1 ? std::max<std::uint64_t>(task_bytes / last_task_bytes, 1) : 1;
  return {operand, products, task_bytes, {threads, pieces}};
}

}  // namespace

void multiply(const InstructionSet& set, ThreadPool& pool, const Operand& operand, std::span<const Product> products,
              const CallerWork& caller) {
  const Tasks tasks = cut_for(pool.in_use(), operand, products);
  std::atomic<bool> prepared = !caller.prepare;
  const auto run = [&](std::size_t index, unsigned /*thread*/) {
    const Task task = tasks[index];
    if (task.product.out.width == 0) return;
    fetch_until(prepared, weights_of(task.product, operand.width));
    spin_until([&] { return prepared.load(std::memory_order_acquire); });
    multiply_task(set, task);
  };
  pool.for_each(tasks.size(), run, [&] {
    run_and_flag(caller.prepare, prepared);
    if (caller.meanwhile) caller.meanwhile();
  });
}

}  // namespace ntx::detail::cpu
