// The thread that keeps the staging ring full.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "ntx/core/thread_pool.hpp"
#include "ntx/device/cpu/threads.hpp"
#include "ntx/weights/read_queue.hpp"
#include "ntx/weights/segment.hpp"

namespace ntx::detail {

/// Brings chunks into the staging ring, in order and round and round, as far ahead as the ring has room.
class Stager {
 public:
  Stager(std::vector<Segment> chunks, std::span<std::byte> staging, io::Memory memory, Reader& io, Device& device)
      : chunks_{std::move(chunks)}, staging_{staging}, memory_{memory}, io_{io}, device_{device}, done_with_{device} {
    thread_ = std::jthread{[this] { run(); }};
  }
  Stager(const Stager&) = delete;
  Stager& operator=(const Stager&) = delete;
  ~Stager() {
    update([&] { stopping_ = true; });
  }

  /// Whether front() would return at once.
  bool ready() {
    const std::scoped_lock lock{mutex_};
    return staged_ > released_;
  }

  /// Waits for the oldest chunk that is not released. Throws what went wrong if it cannot be had.
  const std::byte* front() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [&] { return staged_ > released_ || failure_; });
    if (staged_ == released_) std::rethrow_exception(failure_);
    return data_[released_ % Ring::depth];
  }

  /// Gives that chunk's space back, for when the queue that uses it has done what it holds now.
  void release(Queue user) {
    done_with_[released_].record(user);
    update([&] { ++released_; });
  }

 private:
  template <class Change>
  void update(const Change& change) {
    {
      const std::scoped_lock lock{mutex_};
      change();
    }
    changed_.notify_all();
  }

  void run() {
    try {
      device_.attach();
      stage_until_stopped();
    } catch (...) {
      update([&] { failure_ = std::current_exception(); });
    }
  }

  void stage_until_stopped() {
    ReadQueue reads{io_};
    Ring ring{staging_.size(), page_bytes};
    std::size_t next = 0;
    Ring::Slot slot = ring.take(enclosing_bytes(chunks_[next].extent.bytes));
    while (true) {
      std::unique_lock lock{mutex_};
      changed_.wait(lock, [&] { return stopping_ || reads.size() > 0 || slot.after <= released_; });
      if (stopping_) return;
      const bool released = slot.after <= released_;
      lock.unlock();

      if (released && (slot.after == 0 || done_with_[slot.after - 1].reached())) {
        const Segment& chunk = chunks_[next];
        std::byte* const space = staging_.data() + slot.offset;
        if (chunk.data == nullptr) {
          reads.start(chunk.extent, space, memory_);
        } else {
          reads.pass(copy({chunk.data, chunk.extent.bytes}, space));
          publish(reads);
        }
        next = (next + 1) % chunks_.size();
        slot = ring.take(enclosing_bytes(chunks_[next].extent.bytes));
      } else if (reads.size() > 0) {
        publish(reads);
      } else {
        done_with_[slot.after - 1].wait();
      }
    }
  }

  /// One thread would copy at a fraction of PCIe's speed.
  std::byte* copy(std::span<const std::byte> from, std::byte* to) {
    constexpr std::size_t piece = kib(512);
    constexpr unsigned most_threads = 4;
    // A new Stager starts whenever the CPU's share changes, and counting the cores reads a file for each.
    static const unsigned threads = std::min(default_threads().decode, most_threads);
    if (!copiers_) copiers_.emplace(threads);
    copiers_->for_each(ceil_div(from.size(), piece), [&](std::size_t index, unsigned /*thread*/) {
      std::memcpy(to + index * piece, &from[index * piece], std::min(piece, from.size() - index * piece));
    });
    return to;
  }

  void publish(ReadQueue& reads) {
    const std::byte* const data = reads.finish();
    update([&] { data_[staged_++ % Ring::depth] = data; });
  }

  const std::vector<Segment> chunks_;
  const std::span<std::byte> staging_;
  const io::Memory memory_;
  Reader& io_;
  Device& device_;
  const RingEvents done_with_;
  std::optional<ThreadPool> copiers_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<const std::byte*, Ring::depth> data_{};
  std::uint64_t staged_ = 0;
  std::uint64_t released_ = 0;
  std::exception_ptr failure_;
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace ntx::detail
