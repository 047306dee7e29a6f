// How a device gets the experts that it lacks without ending its pass. Routing has posted the choices to pinned memory.
// If any has missed, a later kernel waits there for the host's orders, copies weights, and collects the CPU's results.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ntx/device/operations.hpp"

namespace ntx::detail {

/// What is to become of a choice that has missed. Its addresses are the device's, and aligned to 16 bytes.
///
/// It travels as words that are zero until they are written, and then have their lowest bit set. Each word so vouches
/// for itself, and one read across PCIe finds out both whether the order has come and what it says.
struct ExpertOrder {
  static constexpr std::uint32_t words = 10;
  static constexpr std::uint32_t nobody = ~0U;
  enum class Help : std::uint8_t { none, gate_up, all };

  /// A slot of the device's that has the first bytes of the `early_slices` already, each padded as it is copied.
  struct Early {
    std::byte* slot = nullptr;
    std::uint64_t bytes = 0;
  };
  /// Down goes first, since the device needs it also if the CPU takes gate and up.
  static constexpr std::size_t early_slices[3]{2, 0, 1};

  std::byte* slot = nullptr;     ///< Where the device will have the slices that it multiplies by.
  std::byte* uploads[3]{};       ///< Null for a slice that is not copied there.
  std::byte* write_backs[3]{};   ///< If not null, they first get what the slot holds.
  Early early{};                 ///< Is read in place of the uploads, as far as it goes. It may be `slot` itself.
  std::uint8_t mark = 0;         ///< Holds the last word's lowest bit.
  Help help = Help::none;        ///< What the CPU computes.
  std::uint8_t cpu_row = 0;      ///< Of its results.
  bool is_cached = false;        ///< The slot goes into the directory.
  std::uint32_t loser = nobody;  ///< Who leaves the directory for it.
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
  RowGroup* groups = nullptr;   ///< As routed. A miss gets its down matrix, unless the CPU does all its work.
  RowGroup* arrived = nullptr;  ///< Gets a group for each choice, with weights if its gate and up were copied.
  RowGroup* directory = nullptr;
  std::uint32_t first_entry = 0;  ///< This layer's, in the directory.
  std::uint32_t offsets[3]{};     ///< Of the slices in a slot.
  std::uint32_t bytes[3]{};
  std::uint32_t* verdict = nullptr;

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

  NTX_HOST_DEVICE std::uint32_t padded_bytes(std::uint32_t slice) const {
    return (bytes[slice] + copied_together - 1) / copied_together * copied_together;
  }
  /// How many of a slice's first bytes have come early.
  NTX_HOST_DEVICE std::uint32_t early_bytes(const ExpertOrder& order, std::uint32_t slice) const {
    const std::uint32_t before = slice == 2 ? 0 : padded_bytes(2) + (slice == 1 ? padded_bytes(0) : 0);
    const auto rest = static_cast<std::uint32_t>(order.early.bytes > before ? order.early.bytes - before : 0);
    return rest < padded_bytes(slice) ? rest : padded_bytes(slice);
  }

  /// Notes in the lists what an order brings.
  NTX_HOST_DEVICE void enter(std::uint32_t choice, const ExpertOrder& order) const {
    if (order.help == ExpertOrder::Help::all) return;
    const std::uint16_t expert = groups[choice].expert;
    const RowGroup whole{
        {order.slot + offsets[0], order.slot + offsets[1], order.slot + offsets[2]}, choice, 1, expert};
    groups[choice].weights[2] = whole.weights[2];
    if (order.help == ExpertOrder::Help::none) arrived[choice] = whole;
    if (order.is_cached) directory[first_entry + expert] = whole;
    if (order.loser == ExpertOrder::nobody) return;
    for (const std::byte*& slice : directory[order.loser].weights) slice = nullptr;
  }
};

}  // namespace ntx::detail
