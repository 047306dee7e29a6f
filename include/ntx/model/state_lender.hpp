// Decoding uses one or two of the slots for recurrent states, so the expert cache borrows the others. A checkpoint
// waits in RAM meanwhile. It comes back to the same slot, so this has no say in what a pass computes.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "ntx/core/stopwatch.hpp"
#include "ntx/memory/hybrid_memory.hpp"
#include "ntx/model/pass_memory.hpp"

namespace ntx::detail {

class StateLender {
 public:
  /// Copying a state out and fetching experts in its place costs about what those save in so many passes.
  static constexpr std::uint32_t patience = 32;

  /// Its arguments must outlive it.
  StateLender(const Placement& placement, const PassMemory& memory, const HybridMemory& cache, Weights& weights,
              Device& device)
      : memory_{memory},
        cache_{cache},
        weights_{weights},
        device_{device},
        bytes_{memory.layout().slot_stride},
        ram_{device, placement.layout.parked_states * bytes_} {
    for (std::uint32_t slot = 0; placement.model.experts > 0 && slot < placement.capacity.slots; ++slot)
      slots_.push_back({weights.experts().offer(memory.state_matrices(slot))});
    for (std::size_t place = 0; place < placement.layout.parked_states; ++place)
      free_places_.push_back(ram_.data() + place * bytes_);
  }

  /// Follows HybridMemory::next_pass(). Returns the seconds that it spent moving states.
  double start_pass() {
    moving_seconds_ = 0;
    for (const StateRun& run : cache_.schedule().runs) before_reading(run.from.base);
    for (const StatePiece& piece : cache_.schedule().pieces) before_writing(piece.save);
    for (std::uint32_t index = 0; index < slots_.size(); ++index) {
      if (cache_.is_free(index)) release_place(slots_[index]);
    }
    for (std::uint32_t index = 0; index < slots_.size(); ++index) {
      if (slots_[index].passes_left > 0) {
        --slots_[index].passes_left;
      } else {
        lend(index);
      }
    }
    return moving_seconds_;
  }

  /// Takes the slot back. It ignores logs and no_slot.
  void before_writing(std::uint32_t index) {
    if (index < slots_.size()) release_place(take_back(index));
  }

  /// Where RAM has the matrices of a slot's state. Null if the device has them.
  const std::byte* parked(std::uint32_t index) const { return index < slots_.size() ? slots_[index].parked : nullptr; }

 private:
  struct Slot {
    Loan loan;
    std::uint32_t passes_left = 0;  ///< Until it is lent.
    std::byte* parked = nullptr;    ///< Where RAM has its matrices.
  };

  Slot& take_back(std::uint32_t index) {
    Slot& slot = slots_[index];
    weights_.experts().settle(slot.loan, bytes_);
    slot.passes_left = patience;
    return slot;
  }

  void before_reading(std::uint32_t index) {
    if (index >= slots_.size() || take_back(index).parked == nullptr) return;
    const Stopwatch moving;
    device_.upload(Queue::compute, memory_.state_matrices(index).data(), {slots_[index].parked, bytes_});
    device_.finish(Queue::compute);
    moving_seconds_ += moving.seconds();
    release_place(slots_[index]);
  }

  void release_place(Slot& slot) {
    if (slot.parked != nullptr) free_places_.push_back(std::exchange(slot.parked, nullptr));
  }

  /// Unless it has a state for which RAM has no place.
  void lend(std::uint32_t index) {
    Slot& slot = slots_[index];
    if (slot.loan.empty()) return;
    if (!cache_.is_free(index) && slot.parked == nullptr) {
      if (free_places_.empty()) return;
      const Stopwatch moving;
      device_.download(free_places_.back(), bytes_, memory_.state_matrices(index).data(), bytes_, bytes_, 1);
      device_.finish(Queue::compute);
      moving_seconds_ += moving.seconds();
      slot.parked = free_places_.back();
      free_places_.pop_back();
    }
    weights_.experts().settle(slot.loan, 0);
  }

  const PassMemory& memory_;
  const HybridMemory& cache_;
  Weights& weights_;
  Device& device_;
  std::uint64_t bytes_;  // Of a slot's matrices.
  HostBuffer ram_;
  std::vector<std::byte*> free_places_;
  std::vector<Slot> slots_;  // None unless the model has experts.
  double moving_seconds_ = 0;
};

}  // namespace ntx::detail
