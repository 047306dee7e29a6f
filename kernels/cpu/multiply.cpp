#include "multiply.hpp"

#include <algorithm>

#include "ntx/core/bytes.hpp"
#include "ntx/device/format_kernels.hpp"

namespace ntx::detail::cpu {
namespace {

// A task starts with a cold prefetcher and a contended counter, which favours long ones. But threads finish up to a
// task apart, and a batch passes over a task's weights several times, so they should stay in the second-level cache.
constexpr std::uint64_t least_task_bytes = kib(16);
constexpr std::uint64_t most_task_bytes = kib(192);
constexpr unsigned tasks_per_thread = 8;

/// Cuts each product into tasks of whole matrix rows, and numbers the tasks of all products in one run.
class Tasks {
 public:
  Tasks(const Operand& operand, std::span<const Product> products, unsigned threads)
      : products_{products}, width_{operand.width}, row_multiple_{operand.rows == 1 ? 4U : 16U} {
    std::uint64_t bytes = 0;
    for (const Product& product : products) bytes += row_bytes(product) * product.out.width;
    task_bytes_ = std::clamp(bytes / (threads * tasks_per_thread), least_task_bytes, most_task_bytes);
  }

  std::size_t size() const {
    std::size_t count = 0;
    for (const Product& product : products_) count += tasks_in(product);
    return count;
  }

  Product operator[](std::size_t index) const {
    auto product = products_.begin();
    for (; index >= tasks_in(*product); ++product) index -= tasks_in(*product);
    const std::uint32_t rows = rows_per_task(*product);
    const auto first = static_cast<std::uint32_t>(index * rows);
    Product part = *product;
    part.weights += first * row_bytes(part);
    if (part.bias != nullptr) part.bias += first;
    part.out = part.out.columns(first, std::min(rows, part.out.width - first));
    return part;
  }

 private:
  std::uint64_t row_bytes(const Product& product) const { return product.format->layout.bytes(width_); }
  std::uint32_t rows_per_task(const Product& product) const {
    return round_up(ceil_div(task_bytes_, row_bytes(product)), row_multiple_);
  }
  std::size_t tasks_in(const Product& product) const { return ceil_div(product.out.width, rows_per_task(product)); }

  std::span<const Product> products_;
  std::uint32_t width_;
  std::uint32_t row_multiple_;  ///< Fills the kernels' tiles.
  std::uint64_t task_bytes_ = 0;
};

}  // namespace

void multiply(const InstructionSet& set, ThreadPool& pool, const Operand& operand, std::span<const Product> products) {
  const Tasks tasks{operand, products, pool.size()};
  pool.for_each(tasks.size(), [&](std::size_t index, unsigned /*thread*/) {
    const Product part = tasks[index];
    const CpuKernel& kernel = part.format->cpu;
    const CpuKernel::Multiply tuned = kernel.*set.multiply;
    (tuned != nullptr ? tuned : kernel.portable)(operand, part);
  });
}

}  // namespace ntx::detail::cpu
