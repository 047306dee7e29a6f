// The pinned words through which the host and a running pass talk. Each layer has its own, since the device runs ahead
// through the layers that miss nothing.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <span>

#include "ntx/core/error.hpp"
#include "ntx/core/thread_pool.hpp"
#include "ntx/weights/experts/mixture_memory.hpp"

namespace ntx::detail {

/// The device gave up waiting for the host, as it does if the process is suspended. The pass can be run again.
struct Stalled : DeviceError {
  Stalled() : DeviceError{"the GPU gave up waiting for the CPU"} {}
};

class Mailboxes {
 public:
  Mailboxes(const MixtureMemory& memory, Device& device)
      : memory_{memory}, at_{memory.layout}, device_{device}, launched_{device.make_event()} {}

  /// The device must be idle.
  void clear(std::uint32_t layers, std::uint32_t choices) {
    for (std::uint32_t layer = 0; layer < layers; ++layer)
      std::fill_n(in<std::byte>(layer, 0), at_.mailbox.orders + choices * sizeof(ExpertOrder), std::byte{});
    *memory_.on_host<std::uint32_t>(at_.stall) = 0;
  }

  std::uint32_t* post_on_device(std::uint32_t layer) const { return reach(in<std::uint32_t>(layer, at_.mailbox.post)); }
  std::uint32_t* copied_on_device(std::uint32_t layer) const { return reach(copied(layer)); }
  std::uint32_t* guess_on_device(std::uint32_t layer, std::uint32_t lead) const { return reach(guess(layer, lead)); }
  /// Fills in its part.
  void address(std::uint32_t layer, ExpertExchange& exchange) const {
    exchange.orders = reach(in<std::uint64_t>(layer, at_.mailbox.orders));
    exchange.computed = reach(in<std::uint32_t>(layer, at_.mailbox.computed));
    exchange.stall = reach(memory_.on_host<std::uint32_t>(at_.stall));
    exchange.tag = layer + 1;
  }

  /// Comes between the launch of some layers and the waits for them. Under Windows, only the query submits the work.
  void note_launch() {
    launched_->record(Queue::compute);
    launched_->reached();
  }

  /// Fills in the choices' experts. Throws if the device has failed or stalled.
  void await_post(std::uint32_t layer, std::span<Choice> choices) const {
    await_choices(in<std::uint32_t>(layer, at_.mailbox.post), choices);
  }
  /// Likewise for the guess at them, which came with the post `lead` layers before.
  void await_guess(std::uint32_t layer, std::uint32_t lead, std::span<Choice> choices) const {
    await_choices(guess(layer, lead), choices);
  }
  bool has_post(std::uint32_t layer) const { return load(*in<std::uint32_t>(layer, at_.mailbox.post)) != 0; }
  bool has_inputs(std::uint32_t layer, std::uint32_t rows) const {
    return std::all_of(copied(layer), copied(layer) + rows, [](std::uint32_t& word) { return load(word) != 0; });
  }
  /// For a layer that has been posted. Any thread may call it.
  void await_input(std::uint32_t layer, std::uint32_t row) const {
    std::uint32_t& word = copied(layer)[row];
    const Stopwatch waiting;
    spin_until([&] { return load(word) != 0 || waiting.seconds() * 1e9 > ExpertExchange::patience_ns; });
    if (load(word) == 0) throw Stalled{};
  }

  void order(std::uint32_t layer, std::uint32_t choice, const ExpertOrder& order) const {
    std::uint64_t* to = in<std::uint64_t>(layer, at_.mailbox.orders) + choice * ExpertOrder::words;
    for (const std::uint64_t word : std::bit_cast<std::array<std::uint64_t, ExpertOrder::words>>(order))
      std::atomic_ref{*to++}.store(word | 1, std::memory_order_release);
  }
  void announce_results(std::uint32_t layer) const {
    std::atomic_ref{*in<std::uint32_t>(layer, at_.mailbox.computed)}.store(1, std::memory_order_release);
  }

  bool has_stalled() const { return stall() != 0; }
  bool has_dropped_orders_of(std::uint32_t layer) const { return stall() == layer + 1; }

  template <class T>
  T* reach(T* pinned) const {
    return reinterpret_cast<T*>(device_.reach(reinterpret_cast<std::byte*>(pinned)));
  }

 private:
  void await_choices(std::uint32_t* post, std::span<Choice> choices) const {
    constexpr double quiet_seconds = 300e-6;  // Longer than a layer takes. Asking the driver would delay the answer.
    const Stopwatch waiting;
    for (Choice& choice : choices) {
      spin_until([&] { return load(*post) != 0 || (waiting.seconds() > quiet_seconds && launched_->reached()); });
      const std::uint32_t word = load(*post++);
      if (word == 0) throw DeviceError{"the GPU ended a pass without choosing its experts"};
      choice.expert = word - 1;
    }
    if (has_stalled()) throw Stalled{};
  }

  std::uint32_t* copied(std::uint32_t layer) const { return in<std::uint32_t>(layer, at_.mailbox.copied); }
  std::uint32_t* guess(std::uint32_t layer, std::uint32_t lead) const {
    return in<std::uint32_t>(layer, at_.mailbox.guesses.at(lead - 1));
  }
  static std::uint32_t load(std::uint32_t& word) { return std::atomic_ref{word}.load(std::memory_order_acquire); }
  std::uint32_t stall() const { return load(*memory_.on_host<std::uint32_t>(at_.stall)); }
  template <class T>
  T* in(std::uint32_t layer, std::uint64_t offset) const {
    return memory_.on_host<T>(at_.mailboxes + layer * at_.mailbox.bytes + offset);
  }

  const MixtureMemory& memory_;
  const ExpertScratch& at_;
  Device& device_;
  std::unique_ptr<Event> launched_;
};

}  // namespace ntx::detail
