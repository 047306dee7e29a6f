// The parts of some products that one thread multiplies at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "instruction_set.hpp"
#include "ntx/core/bytes.hpp"
#include "ntx/device/format_kernels.hpp"

namespace ntx::detail::cpu {

struct Task {
  Operand operand;
  Product product;  ///< It may have no rows.
};

/// Of one group, if the operand has any.
inline std::uint64_t weight_bytes(const Operand& operand, std::span<const Product> products) {
  std::uint64_t bytes = 0;
  for (const Product& product : products) bytes += product.format->layout.bytes(operand.width) * product.out.width;
  return bytes;
}

inline std::span<const std::byte> weights_of(const Product& product, std::uint32_t width) {
  return {product.weights, product.format->layout.bytes(width) * product.out.width};
}

inline Product product_of_group(const Product& product, const RowGroup& group) {
  return {product.format,         group.weights[product.slice],
          product.bias_of(group), product.out.of_rows(group.first_row, group.rows),
          product.store,          0,
          product.scale};
}

/// The product with some rows of its matrix, as far as it has them. They have that `width`.
inline Product some_rows(Product product, std::uint32_t width, std::size_t first, std::uint32_t count) {
  const auto skipped = static_cast<std::uint32_t>(std::min<std::size_t>(first, product.out.width));
  product.weights += skipped * product.format->layout.bytes(width);
  if (product.bias != nullptr) product.bias += skipped;
  product.out = product.out.columns(skipped, std::min(count, product.out.width - skipped));
  return product;
}

inline void multiply_task(const InstructionSet& set, const Task& task) {
  const CpuKernel& kernel = task.product.format->cpu;
  const CpuKernel::Multiply tuned = kernel.*set.multiply;
  (tuned != nullptr ? tuned : kernel.portable)(task.operand, task.product);
}

/// Cuts each group's products into tasks of whole matrix rows, and numbers them all in one run.
class Tasks {
 public:
  /// The `last` tasks are each cut into so many `pieces`.
  struct Ending {
    std::size_t last;
    std::size_t pieces;
  };

  /// A task has at least `task_bytes`, unless its product ends.
  Tasks(const Operand& operand, std::span<const Product> products, std::uint64_t task_bytes, Ending ending)
      : operand_{operand},
        products_{products},
        row_multiple_{operand.rows_a_matrix() == 1 ? 4U : 16U},
        task_bytes_{task_bytes},
        pieces_{ending.pieces} {
    for (const Product& product : products) tasks_a_group_ += tasks_in(product);
    const std::size_t count = count_groups(operand) * tasks_a_group_;
    whole_tasks_ = left_after(count, ending.last);
    size_ = whole_tasks_ + (count - whole_tasks_) * pieces_;
  }

  static std::size_t count_groups(const Operand& operand) { return operand.grouped() ? operand.grouping.count : 1; }

  std::size_t size() const { return size_; }

  Task operator[](std::size_t index) const {
    if (index < whole_tasks_) return task(index);
    const auto [operand, whole] = task(whole_tasks_ + (index - whole_tasks_) / pieces_);
    return {operand,
            part(whole, (index - whole_tasks_) % pieces_, round_up(ceil_div(whole.out.width, pieces_), row_multiple_))};
  }

 private:
  Task task(std::size_t number) const {
    auto product = products_.begin();
    std::size_t index = number % tasks_a_group_;
    for (; index >= tasks_in(*product); ++product) index -= tasks_in(*product);
    if (!operand_.grouped()) return {operand_, part(*product, index, rows_per_task(*product))};
    const RowGroup& group = operand_.grouping.groups[number / tasks_a_group_];
    const Product own = product_of_group(*product, group);
    return {operand_.part(group), part(own, index, rows_per_task(own))};
  }

  Product part(const Product& product, std::size_t index, std::uint32_t rows) const {
    return some_rows(product, operand_.width, index * rows, rows);
  }

  std::uint64_t row_bytes(const Product& product) const { return product.format->layout.bytes(operand_.width); }
  std::uint32_t rows_per_task(const Product& product) const {
    return round_up(ceil_div(task_bytes_, row_bytes(product)), row_multiple_);
  }
  std::size_t tasks_in(const Product& product) const { return ceil_div(product.out.width, rows_per_task(product)); }

  const Operand& operand_;
  std::span<const Product> products_;
  std::uint32_t row_multiple_;  ///< Fills the kernels' tiles.
  std::uint64_t task_bytes_;
  std::size_t pieces_;  ///< Of each task after the whole ones.
  std::size_t tasks_a_group_ = 0;
  std::size_t whole_tasks_ = 0;
  std::size_t size_ = 0;
};

}  // namespace ntx::detail::cpu
