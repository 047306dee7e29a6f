// The parts of some products that one thread multiplies at a time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <utility>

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

/// A bit for each of an operand's first groups.
using GroupSet = std::uint64_t;

/// Cuts each group's products into tasks of whole matrix rows, and numbers them all in one run.
class Tasks {
 public:
  /// The `last` tasks are each cut into so many `pieces`.
  struct Ending {
    std::size_t last;
    std::size_t pieces;
  };

  /// A task has at least `task_bytes`, unless its product ends. The groups `left_out` get none.
  Tasks(const Operand& operand, std::span<const Product> products, std::uint64_t task_bytes, Ending ending = {0, 1},
        GroupSet left_out = 0)
      : operand_{operand},
        products_{products},
        row_multiple_{operand.rows_a_matrix() == 1 ? 4U : 16U},
        task_bytes_{task_bytes},
        pieces_{ending.pieces},
        left_out_{left_out} {
    for (const Product& product : products) tasks_a_group_ += tasks_in(product);
    const std::size_t count = count_groups(operand, left_out) * tasks_a_group_;
    whole_tasks_ = left_after(count, ending.last);
    size_ = whole_tasks_ + (count - whole_tasks_) * pieces_;
  }

  static std::size_t count_groups(const Operand& operand, GroupSet left_out) {
    return operand.grouped() ? operand.grouping.count - std::popcount(left_out) : 1;
  }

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
    std::size_t place = number / tasks_a_group_;
    for (GroupSet rest = left_out_; rest != 0 && std::cmp_less_equal(std::countr_zero(rest), place); rest &= rest - 1)
      ++place;
    const RowGroup& group = operand_.grouping.groups[place];
    const Product own{product->format,         group.weights[product->slice],
                      product->bias_of(group), product->out.of_rows(group.first_row, group.rows),
                      product->store,          0,
                      product->scale};
    return {operand_.part(group), part(own, index, rows_per_task(own))};
  }

  Product part(Product product, std::size_t index, std::uint32_t rows) const {
    const auto first = static_cast<std::uint32_t>(std::min<std::size_t>(index * rows, product.out.width));
    product.weights += first * row_bytes(product);
    if (product.bias != nullptr) product.bias += first;
    product.out = product.out.columns(first, std::min(rows, product.out.width - first));
    return product;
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
  GroupSet left_out_;
  std::size_t tasks_a_group_ = 0;
  std::size_t whole_tasks_ = 0;
  std::size_t size_ = 0;
};

}  // namespace ntx::detail::cpu
