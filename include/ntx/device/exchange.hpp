// How a device gets the experts that it lacks without ending its pass. Routing has posted the choices to pinned memory.
// If any has missed, two later kernels wait for the host's orders. One copies weights. If the CPU has a share, that one
// leaves the down matrices, which are needed last, to the other, which also collects the CPU's results.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ntx/device/operations.hpp"

namespace ntx::detail {

/// What the CPU computes of a choice.
struct CpuHelp {
  enum class Kind : std::uint8_t { none, gate_up, all };

  std::uint8_t mark = 0;  ///< Holds the lowest bit of an order's word.
  Kind kind = Kind::none;
  std::uint16_t row = 0;           ///< Of its results.
  std::uint32_t first_column = 0;  ///< Of its products with gate and up. The device has those before.
};

/// What is to become of a choice that has missed. Its addresses are the device's, and aligned to 16 bytes.
///
/// It travels as words that are zero until they are written, and then have their lowest bit set. Each word so vouches
/// for itself, and one read across PCIe finds out both whether the order has come and what it says.
struct ExpertOrder {
  static constexpr std::uint32_t words = 16;  ///< A line of the GPU's cache, so that no two warps read the same.
  static constexpr std::uint32_t nobody = ~0U;

  /// Of a slice's first bytes. The numbers are multiples of 16.
  struct Copy {
    std::byte* from = nullptr;
    std::byte* write_back = nullptr;  ///< If not null, it first gets what the slot holds.
    std::uint32_t bytes = 0;
    std::uint32_t early_bytes = 0;  ///< So many of those are in the `early_slot` already.
  };

  std::byte* slot = nullptr;        ///< Where the device will have the slices that it multiplies by.
  std::byte* early_slot = nullptr;  ///< It may be the same.
  Copy copies[3]{};
  CpuHelp help{};
  std::uint8_t mark = 0;   ///< Holds its word's lowest bit.
  bool is_cached = false;  ///< The slot goes into the directory.
  std::uint16_t padding = 0;
  std::uint32_t loser = nobody;  ///< Who leaves the directory for it.
  std::uint64_t unused[3]{};
};
static_assert(sizeof(ExpertOrder) == ExpertOrder::words * sizeof(std::uint64_t));

struct ExpertExchange {
  static constexpr std::uint32_t most_choices = 128;
  static constexpr std::uint32_t copied_together = 16;  ///< Bytes.
  /// No wait is longer: a display's watchdog resets the GPU after two seconds, and the host may have stopped for good.
  static constexpr std::uint64_t patience_ns = 500'000'000;
  /// In `stall`. Otherwise that has the `tag` of an exchange that gave up its orders, and carried out none of them.
  static constexpr std::uint32_t results_were_late = ~0U;

  std::uint32_t choices = 0;
  const RowGroup* groups = nullptr;  ///< As routed.
  /// A miss gets its down matrix here, unless the CPU does all its work. If it is not `groups`, no hit keeps one.
  RowGroup* downs = nullptr;
  /// Gets a group for each choice, with weights if any of its gate and up was copied.
  RowGroup* arrived = nullptr;
  std::uint32_t* arrived_rows = nullptr;  ///< Gets how many rows of each of those two it has.
  RowGroup* directory = nullptr;
  std::uint32_t first_entry = 0;  ///< This layer's, in the directory.
  std::uint32_t offsets[3]{};     ///< Of the slices in a slot.
  std::uint32_t* verdict = nullptr;
  std::uint64_t* relayed_orders = nullptr;  ///< Scratch, as large as `orders`.

  /// Gets the CPU's products with gate and up, a row for each choice; or, if it is half as wide as those, their GLU.
  Activations expanded;
  Glu glu;
  Activations results;

  // In pinned memory.
  const std::uint64_t* orders = nullptr;    ///< [choice][word]
  const std::uint32_t* computed = nullptr;  ///< Zero until the next two are filled.
  Activations cpu_gate_up;
  Activations cpu_results;
  std::uint32_t* stall = nullptr;
  std::uint32_t tag = 0;

  /// The exchange copies so many of each expert's slices, and collecting the rest.
  NTX_HOST_DEVICE std::uint32_t exchanged_slices() const { return cpu_results.data != nullptr ? 2 : 3; }

  /// Comes first, for every choice.
  NTX_HOST_DEVICE void clear(std::uint32_t choice) const {
    arrived[choice] = {};
    if (downs != groups) downs[choice] = {{}, choice, 1, groups[choice].expert};
  }

  /// Notes in the lists what an order brings.
  NTX_HOST_DEVICE void enter(std::uint32_t choice, const ExpertOrder& order) const {
    if (order.help.kind == CpuHelp::Kind::all) return;
    const std::uint16_t expert = groups[choice].expert;
    const RowGroup whole{
        {order.slot + offsets[0], order.slot + offsets[1], order.slot + offsets[2]}, choice, 1, expert};
    downs[choice].weights[2] = whole.weights[2];
    arrived_rows[choice] = order.help.first_column;
    if (order.help.first_column > 0) arrived[choice] = whole;
    if (order.is_cached) directory[first_entry + expert] = whole;
    if (order.loser == ExpertOrder::nobody) return;
    for (const std::byte*& slice : directory[order.loser].weights) slice = nullptr;
  }
};

}  // namespace ntx::detail
