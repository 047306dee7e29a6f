// A pair of NVMe queues. The CPU and the GPU run the same code.
#pragma once

#include <atomic>
#include <cstdint>

#include "ntx/io/nvme/protocol.hpp"

namespace ntx::detail::nvme {

/// Orders this processor's accesses as the drive sees them.
NTX_HOST_DEVICE inline void fence() {
#if defined(__CUDA_ARCH__)
  __threadfence_system();
#elif defined(__aarch64__)
  asm volatile("dsb sy" ::: "memory");
#else
  std::atomic_signal_fence(std::memory_order_seq_cst);  // x86 keeps loads, and stores, in order.
#endif
}

/// Fewer than `depth` commands may be outstanding. The drive fetches them in order, so the ring then cannot overflow.
template <class Entry>
struct Queue {
  NTX_HOST_DEVICE void push(const Entry& command, std::uint16_t id) {
    for (std::uint32_t i = 0; i < Command::words; ++i) submissions[tail * Command::words + i] = command.word(i, id);
    tail = (tail + 1) % depth;
  }

  /// Tells the drive of all that was pushed.
  NTX_HOST_DEVICE void ring() const {
    fence();
    *submission_doorbell = tail;
  }

  /// False if the drive has completed nothing new.
  NTX_HOST_DEVICE bool pop(Completion& completion) {
    const std::uint32_t last_word = completions[head * 4 + 3];
    if ((last_word >> 16 & 1) != phase) return false;
    fence();
    completion = {static_cast<std::uint16_t>(last_word), static_cast<std::uint16_t>(last_word >> 17 & 0x7ff)};
    if (++head == depth) {
      head = 0;
      phase ^= 1;
    }
    *completion_doorbell = head;
    return true;
  }

  volatile std::uint32_t* submissions = nullptr;
  const volatile std::uint32_t* completions = nullptr;  ///< Zeroed at the start.
  volatile std::uint32_t* submission_doorbell = nullptr;
  volatile std::uint32_t* completion_doorbell = nullptr;
  std::uint32_t depth = 0;
  std::uint32_t tail = 0;
  std::uint32_t head = 0;
  std::uint32_t phase = 1;  ///< The drive flips this bit of its completions each time round.
};

/// One command's worth of reading.
struct Transfer {
  std::uint64_t sector = 0;
  std::uint64_t address = 0;  ///< As the drive sees it; a multiple of 4.
  std::uint32_t space = 0;    ///< The namespace.
  std::uint32_t sectors = 0;
  std::uint32_t bytes = 0;
  std::uint16_t id = 0;  ///< Below the queue's depth, and not in use. It also chooses the room for its list of pages.
};

/// The I/O queue, with a list of pages for each command.
struct ReadQueue {
  static constexpr std::uint32_t list_entries = page / sizeof(std::uint64_t);

  /// How many pages the list of a transfer can take. Each but the last gives an entry to the chain.
  static constexpr std::uint32_t list_pages_for(std::uint32_t bytes) { return bytes / page / (list_entries - 1) + 1; }

  NTX_HOST_DEVICE void push(const Transfer& transfer) {
    queue.push(Command::read(transfer.space, transfer.sector, transfer.sectors, point_at(transfer)), transfer.id);
  }

  /// Only the first page can be entered in its middle.
  NTX_HOST_DEVICE DataPointer point_at(const Transfer& transfer) const {
    const std::uint64_t end = transfer.address + transfer.bytes;
    std::uint64_t next = transfer.address / page * page + page;
    if (next >= end) return {transfer.address, 0};
    if (next + page >= end) return {transfer.address, next};
    const std::uint64_t first = std::uint64_t{transfer.id} * list_pages * list_entries;
    for (std::uint64_t entry = first; next < end; ++entry) {
      const bool chains = entry % list_entries == list_entries - 1 && next + page < end;
      lists[entry] = chains ? lists_address + (entry + 1) * sizeof(std::uint64_t) : next;
      if (!chains) next += page;
    }
    return {transfer.address, lists_address + first * sizeof(std::uint64_t)};
  }

  Queue<Command> queue;
  volatile std::uint64_t* lists = nullptr;
  std::uint64_t lists_address = 0;  ///< As the drive sees it.
  std::uint32_t list_pages = 0;     ///< For each command.
};

}  // namespace ntx::detail::nvme
