// The thread that keeps an io_uring busy.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <deque>
#include <exception>
#include <numeric>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "ntx/io/backend.hpp"
#include "ntx/io/doorbell.hpp"
#include "ntx/io/kernel_ring.hpp"
#include "ntx/io/pending_reads.hpp"

namespace ntx::detail {

/// Feeds pieces of reads to a `Ring` (a KernelRing, outside tests), and sees each through to its end.
///
/// It has a thread of its own because the kernel ties a request to the thread that submitted it, interrupting that
/// thread to complete it and cancelling it if the thread exits, and because queues need refilling and short reads
/// continuing while the caller does something else.
template <class Ring>
class RingReader {
 public:
  RingReader() {
    std::iota(free_.begin(), free_.end(), 0);
    queued_.reserve(ring_entries);
    thread_ = std::jthread{[this](const std::stop_token& stop) { run(stop); }};
  }
  RingReader(const RingReader&) = delete;
  RingReader& operator=(const RingReader&) = delete;
  /// Drops the pieces that have not started, and waits for the others.
  ~RingReader() {
    reads_.close();
    thread_.request_stop();
    doorbell_.press();
  }

  void add(InputFile file) {
    const bool direct = file.direct();
    files_.push_back({std::move(file), direct});
  }
  bool all_direct() const {
    return std::ranges::all_of(files_, [](const File& file) { return file.input.direct(); });
  }

  /// Replaces the registered buffer. If the kernel declines, as it does beyond RLIMIT_MEMLOCK, there is none.
  void register_buffer(std::span<std::byte> buffer) {
    unregister_buffer(registered_);
    if (!buffer.empty() && ring_.register_buffer(buffer)) registered_ = buffer;
  }
  void unregister_buffer(std::span<std::byte> buffer) {
    if (registered_.empty() || buffer.data() != registered_.data()) return;
    ring_.unregister_buffer();
    registered_ = {};
  }

  ReadTicket submit(const io::Read& read) {
    const Source source{&files_.at(read.file), lies_within(read.into, registered_), read.urgent};
    const ReadTicket ticket = reads_.add(source, read);
    if (read.urgent) is_urged_.store(true, std::memory_order_relaxed);
    doorbell_.press();
    return ticket;
  }
  void wait(ReadTicket ticket) { reads_.wait(ticket); }

 private:
  static constexpr std::size_t piece_bytes = mib(1);
  // A layer reads only an expert or two, and a drive needs more requests than that to reach its speed.
  static constexpr std::size_t urgent_piece_bytes = kib(440);
  static constexpr unsigned ring_entries = 512;
  // Deep enough for any drive, and leaves the rest of the ring to files that may lie on other drives.
  static constexpr unsigned pieces_per_file = 64;
  static constexpr double idle_polling_seconds = 300e-6;  // For the next layer's reads.
  static constexpr std::chrono::milliseconds pause_when_busy{1};

  struct File {
    InputFile input;
    bool direct = false;
  };
  struct Source {
    File* file = nullptr;
    bool registered = false;
    bool urgent = false;
  };
  struct Slot {
    typename PendingReads<Source>::Piece piece;
    std::uint64_t done = 0;
    bool fell_back = false;
  };

  void run(const std::stop_token& stop) {
    std::optional<Stopwatch> since_urged;
    Stopwatch since_busy;
    while (true) {
      if (is_urged_.exchange(false, std::memory_order_relaxed)) since_urged.emplace();
      while (const auto completion = ring_.reap()) complete(completion->tag, completion->result);
      start_pieces();
      if (free_.size() < ring_entries) since_busy = {};
      if (std::exchange(kernel_busy_, false)) std::this_thread::sleep_for(pause_when_busy);
      if (!queued_.empty()) {
        submit_queued();
      } else if (stop.stop_requested() && free_.size() == ring_entries) {
        return;
      } else if (since_urged && since_urged->seconds() < polling_seconds &&
                 since_busy.seconds() < idle_polling_seconds) {
        std::this_thread::yield();
      } else {
        doorbell_.wait();
      }
    }
  }

  void start_pieces() {
    while (!free_.empty()) {
      const auto piece = reads_.try_take(pieces_per_file);
      if (!piece) return;
      const std::size_t tag = free_.back();
      free_.pop_back();
      slots_[tag] = {*piece};
      queue_rest(tag);
      // The kernel would join neighbours that come in one call.
      if (piece->source.urgent && !queued_.empty()) submit_queued();
    }
  }

  void queue_rest(std::size_t tag) {
    const auto& [piece, done, fell_back] = slots_[tag];
    const File& file = *piece.source.file;
    if (done >= file.input.available(piece.offset, piece.into.size())) return release(tag, nullptr);
    if (ring_error_ != 0) return fail(tag, ring_error_);
    // Copies out of the page cache would otherwise all run on this thread, and hold up the other files.
    ring_.queue({.tag = tag,
                 .fd = file.input.fd(),
                 .offset = piece.offset + done,
                 .into = piece.into.subspan(done),
                 .registered = piece.source.registered,
                 .offloaded = !file.direct});
    queued_.push_back(tag);
  }

  void submit_queued() {
    const int result = ring_.submit();
    if (result > 0) {
      queued_.erase(queued_.begin(), queued_.begin() + result);
    } else if (result == 0 || result == -EAGAIN || result == -EBUSY || result == -ENOMEM) {
      kernel_busy_ = true;
    } else if (result != -EINTR) {
      // Queued requests cannot be taken back, so their buffers are safe only if nothing is ever submitted again.
      ring_error_ = -result;
      for (const std::size_t tag : queued_) fail(tag, ring_error_);
      queued_.clear();
    }
  }

  void complete(std::size_t tag, int result) {
    auto& [piece, done, fell_back] = slots_[tag];
    File& file = *piece.source.file;
    if (result > 0) {
      const std::uint64_t wanted = file.input.available(piece.offset, piece.into.size());
      done += kept_of_read(static_cast<std::uint64_t>(result), wanted - done);
    } else if (result == -EAGAIN) {
      kernel_busy_ = true;
    } else if (may_refuse_direct(-result) && !std::exchange(fell_back, true) && file.input.give_up_direct()) {
      file.direct = false;
    } else if (result != -EINTR) {
      return fail(tag, -result);
    }
    queue_rest(tag);
  }

  void fail(std::size_t tag, int code) {
    const auto& [piece, done, fell_back] = slots_[tag];
    std::exception_ptr failure =
        std::make_exception_ptr(piece.source.file->input.read_error(piece.offset + done, code));
    release(tag, std::move(failure));
  }

  void release(std::size_t tag, std::exception_ptr failure) {
    free_.push_back(tag);
    reads_.finish(slots_[tag].piece, std::move(failure));
  }

  Doorbell doorbell_;
  Ring ring_{ring_entries, doorbell_.fd()};
  PendingReads<Source> reads_{piece_bytes, urgent_piece_bytes};
  std::atomic<bool> is_urged_{false};

  // The caller's.
  std::deque<File> files_;
  std::span<std::byte> registered_;

  // The thread's, as is each file's `direct`. A request's tag is the index of its slot.
  std::array<Slot, ring_entries> slots_;
  std::vector<std::size_t> free_ = std::vector<std::size_t>(ring_entries);
  std::vector<std::size_t> queued_;  // In the ring, and not yet taken by the kernel.
  bool kernel_busy_ = false;
  int ring_error_ = 0;

  std::jthread thread_;
};

}  // namespace ntx::detail
