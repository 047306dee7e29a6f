#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "ntx/io/read_range.hpp"
#include "ntx/weights/reader.hpp"
#include "ntx/weights/ring.hpp"

namespace ntx::detail {

/// Up to Ring::depth reads in flight, finished oldest first. None outlives the queue, so its buffers may be released
/// after it even when an exception passes.
class ReadQueue {
 public:
  /// `urgent` is as in io::Read.
  explicit ReadQueue(Reader& io, bool urgent = false) : io_{io}, urgent_{urgent} {}
  ReadQueue(const ReadQueue&) = delete;
  ReadQueue& operator=(const ReadQueue&) = delete;
  ~ReadQueue() { abandon(); }

  /// Waits for every read, and ignores their errors.
  void abandon() {
    while (size() > 0) {
      try {
        finish();
      } catch (...) {
        continue;  // Nobody wants these bytes any more.
      }
    }
  }

  std::size_t size() const { return started_ - finished_; }

  /// `buffer` holds enclosing_bytes() of the extent, or just its bytes if the backend needs no alignment.
  void start(const Extent& extent, std::byte* buffer, io::Memory memory = io::Memory::host) {
    auto [read, data] = enclose(extent, io_.alignment(), buffer);
    read.memory = memory;
    read.urgent = urgent_;
    Entry& entry = entries_[started_ % Ring::depth];
    entry.ticket.emplace(io_.submit(read));
    entry.data = data;
    ++started_;
  }

  /// Queues bytes that are in place already, to keep their turn.
  void pass(const std::byte* data) { entries_[started_++ % Ring::depth].data = data; }

  /// Waits for the oldest read, and returns where its extent lies.
  const std::byte* finish() {
    Entry& entry = entries_[finished_++ % Ring::depth];
    if (auto ticket = std::exchange(entry.ticket, std::nullopt)) io_.wait(*ticket);
    return entry.data;
  }

 private:
  struct Entry {
    std::optional<AnyBackend::Ticket> ticket;
    const std::byte* data = nullptr;
  };

  Reader& io_;
  bool urgent_;
  std::array<Entry, Ring::depth> entries_;
  std::uint64_t started_ = 0;
  std::uint64_t finished_ = 0;
};

}  // namespace ntx::detail
