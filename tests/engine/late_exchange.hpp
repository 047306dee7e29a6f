// A LateDevice's side of an ExpertExchange, in stages that each wait for the host.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "ntx/device/device.hpp"
#include "ntx/device/exchange.hpp"

namespace ntx::test {

class LateExchange {
  using Order = detail::ExpertOrder;
  using Verdict = detail::Verdict;

 public:
  explicit LateExchange(const detail::ExpertExchange& op) : op_{op} {}

  bool has_orders() const {
    const auto has_come = [&](std::uint32_t choice) { return op_.orders[(choice + 1) * Order::words - 1] != 0; };
    return *op_.verdict != 0 || std::ranges::all_of(misses(), has_come);
  }

  /// Counts the orders that go on with a copy which the host has begun.
  void take_orders(bool in_time, int& resumed) const {
    for (std::uint32_t choice = 0; choice < op_.choices; ++choice) op_.clear(choice);
    if (*op_.verdict != 0 || misses().empty()) return;
    *op_.verdict = in_time ? Verdict::taken : Verdict::stalled;
    if (!in_time) *op_.stall = op_.tag;
    for (const std::uint32_t choice : taken()) {
      const Order order = order_of(choice);
      op_.enter(choice, order);
      resumed += order.early_slot != nullptr ? 1 : 0;
      copy(order, 0, op_.exchanged_slices());
    }
  }

  bool has_results() const { return helped().empty() || *op_.computed != 0; }

  void copy_the_rest() const {
    for (const std::uint32_t choice : taken()) copy(order_of(choice), op_.exchanged_slices(), 3);
  }

  void collect(bool in_time) const {
    if (!in_time && !helped().empty()) {
      *op_.verdict |= Verdict::stalled;
      *op_.stall = detail::ExpertExchange::results_were_late;
      return;
    }
    for (const std::uint32_t choice : helped()) {
      const detail::CpuHelp help = order_of(choice).help;
      const bool is_whole = help.kind == detail::CpuHelp::Kind::all;
      const detail::Activations& from = is_whole ? op_.cpu_results : op_.cpu_gate_up;
      const std::uint32_t half = from.width / 2;
      for (const std::uint32_t first : {help.first_column, half + help.first_column}) {
        std::copy_n(from.row(help.row) + first, half - help.first_column,
                    (is_whole ? op_.results : op_.expanded).row(choice) + first);
      }
    }
  }

 private:
  void copy(const Order& order, std::uint32_t first_slice, std::uint32_t end_slice) const {
    for (std::uint32_t i = first_slice; i < end_slice; ++i) {
      const auto [from, back, bytes, done] = order.copies[i];
      std::byte* const slice = order.slot + op_.offsets[i];
      if (back != nullptr) std::memcpy(back, slice, bytes);
      if (done > 0) std::memmove(slice, order.early_slot + op_.offsets[i], done);
      if (done < bytes) std::memcpy(slice + done, from + done, bytes - done);
    }
  }

  std::vector<std::uint32_t> misses() const {
    std::vector<std::uint32_t> all;
    for (std::uint32_t choice = 0; choice < op_.choices; ++choice) {
      if (op_.groups[choice].weights[0] == nullptr) all.push_back(choice);
    }
    return all;
  }
  std::vector<std::uint32_t> taken() const {
    return (*op_.verdict & Verdict::taken) != 0 ? misses() : std::vector<std::uint32_t>{};
  }
  std::vector<std::uint32_t> helped() const {
    std::vector<std::uint32_t> all = taken();
    std::erase_if(all, [&](std::uint32_t choice) { return order_of(choice).help.kind == detail::CpuHelp::Kind::none; });
    return all;
  }

  Order order_of(std::uint32_t choice) const {
    std::array<std::uint64_t, Order::words> words{};
    for (std::uint32_t i = 0; i < Order::words; ++i) words[i] = op_.orders[choice * Order::words + i] - 1;
    return std::bit_cast<Order>(words);
  }

  detail::ExpertExchange op_;
};

}  // namespace ntx::test
