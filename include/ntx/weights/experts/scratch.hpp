// The sizes of what a layer of experts works in.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "ntx/device/exchange.hpp"
#include "ntx/device/routing.hpp"
#include "ntx/weights/experts/expert_set.hpp"

namespace ntx::detail {

/// The most rows that go through one launch. Any expert's fit.
inline std::uint32_t most_wave_rows(const ExpertShape& shape, std::uint32_t batch) {
  return std::min(batch * shape.used, std::max(2 * batch, 256U));
}

/// Up to so many rows, they share too few experts to gain from tiles, and each choice is a product by itself.
inline std::uint32_t most_lone_rows(const ExpertShape& shape) {
  const std::uint32_t choices = std::min(shape.experts / 4, ExpertExchange::most_choices);
  return std::clamp(choices / shape.used, 1U, Routing::few_rows);
}

/// The rows of the two micro-batches that a pass can be cut into.
using MicroBatchRows = std::array<std::uint32_t, 2>;
inline constexpr std::uint32_t most_micro_batch_rows = Routing::few_rows / 2;

/// What the host tells the device of a layer, packed for one copy. A choice is one row's use of one expert, and has a
/// place: the experts' rows are gathered so that each expert's lie together.
struct TableLayout {
  TableLayout(const ExpertShape& shape, std::uint64_t rows) {
    const std::uint64_t choices = rows * shape.used;
    Carver carver{segment_alignment};
    places = carver.take(choices * sizeof(std::uint32_t));
    source_rows = carver.take(choices * sizeof(std::uint32_t));
    // An expert's rows are cut into tiles, of which all but the last have more than an alignment's worth.
    groups = carver.take(std::min(choices, shape.experts + choices / RowGroup::tile_alignment) * sizeof(RowGroup));
    bytes = carver.end();
  }

  std::uint64_t places, source_rows, groups, bytes;
};

/// One layer's part of the pinned memory that exchanges go through. What each side writes has its own cache lines.
struct MailboxLayout {
  MailboxLayout() = default;
  explicit MailboxLayout(std::uint64_t choices) {
    Carver carver{128};
    post = carver.take(choices * sizeof(std::uint32_t));
    copied = carver.take(choices * sizeof(std::uint32_t));
    for (std::uint64_t& guess : guesses) guess = carver.take(choices * sizeof(std::uint32_t));
    computed = carver.take(sizeof(std::uint32_t));
    orders = carver.take(choices * sizeof(ExpertOrder));
    bytes = carver.end();
  }

  std::uint64_t post = 0, copied = 0, computed = 0, orders = 0, bytes = 0;
  std::array<std::uint64_t, RouterWork::most_guesses>
      guesses{};  ///< From the layer before, the one before that, and so on.
};

/// Offsets into three stretches of memory.
struct ExpertScratch {
  ExpertScratch() = default;
  /// A second micro-batch's has no directory, and its part of the CPU's memory follows the `first`'s.
  ExpertScratch(const ExpertShape& shape, std::uint32_t batch, std::uint32_t shared_rows,
                const ExpertScratch* first = nullptr) {
    if (shape.experts == 0) return;
    const std::uint64_t row_bytes = shape.width * sizeof(float);
    const std::uint64_t all_choices = std::uint64_t{batch} * shape.used;
    const std::uint64_t lone_choices = std::uint64_t{std::min(most_lone_rows(shape), batch)} * shape.used;
    Carver carver{segment_alignment};
    choices = carver.take((all_choices + RouterWork::most_guesses * lone_choices) * sizeof(Choice));
    table = carver.take(TableLayout{shape, batch}.bytes);
    if (first == nullptr) directory = carver.take(std::uint64_t{shape.layers} * shape.experts * sizeof(RowGroup));

    Carver host = carver;
    mailbox = MailboxLayout{lone_choices};
    mailboxes = host.take(shape.layers * mailbox.bytes);
    stall = host.take(sizeof(std::uint32_t));
    host_bytes = host.end();

    arrived = carver.take(lone_choices * sizeof(RowGroup));
    late_downs = carver.take(lone_choices * sizeof(RowGroup));
    arrived_rows = carver.take(lone_choices * sizeof(std::uint32_t));
    relayed_orders = carver.take(lone_choices * sizeof(ExpertOrder));
    rows_of_choices = carver.take(lone_choices * sizeof(std::uint32_t));
    counters = carver.take(RouterWork::most_at_once * Routing::few_rows * sizeof(std::uint32_t));
    verdict = carver.take(sizeof(std::uint32_t));
    results = carver.take(all_choices * row_bytes);
    device_bytes = carver.end();

    if (shared_rows == 0) return;
    const std::uint64_t shared_choices = std::uint64_t{shared_rows} * shape.used;
    Carver shared{segment_alignment};
    if (first != nullptr) shared.take(first->cpu_bytes);
    cpu_inputs = shared.take(shared_rows * row_bytes);
    cpu_gate_up = shared.take(shared_choices * 2 * shape.hidden * sizeof(float));
    cpu_results = shared.take(shared_choices * row_bytes);
    cpu_bytes = shared.end();
  }

  std::uint64_t choices = 0, table = 0, directory = 0;  ///< On the host, and at the same offsets on the device.
  MailboxLayout mailbox;
  std::uint64_t mailboxes = 0, stall = 0, host_bytes = 0;
  std::uint64_t arrived = 0, late_downs = 0, arrived_rows = 0, relayed_orders = 0, rows_of_choices = 0, counters = 0,
                verdict = 0, results = 0, device_bytes = 0;
  std::uint64_t cpu_inputs = 0, cpu_gate_up = 0, cpu_results = 0, cpu_bytes = 0;
  /// Into the CPU's memory for operands. In an exchange, that for gate and up is still read while down's is filled.
  std::uint64_t cpu_operand = 0, cpu_lone_input = 0;
};

}  // namespace ntx::detail
