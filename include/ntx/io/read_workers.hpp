// Threads that turn blocking reads into asynchronous ones.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "ntx/io/pending_reads.hpp"

namespace ntx::detail {

/// Serves reads, each cut into pieces that go to the drive at once. A `Reader` fills one piece or throws.
template <std::invocable<std::uint64_t, std::span<std::byte>> Reader>
class ReadWorkers {
 public:
  ReadWorkers() = default;
  ReadWorkers(const ReadWorkers&) = delete;
  ReadWorkers& operator=(const ReadWorkers&) = delete;
  ~ReadWorkers() { reads_.close(); }

  /// What `reader` refers to must outlive the wait.
  ReadTicket submit(const Reader& reader, const io::Read& read) {
    while (threads_.size() < thread_count) threads_.emplace_back([this] { serve(); });
    return reads_.add(reader, read);
  }
  void wait(ReadTicket ticket) { reads_.wait(ticket); }

 private:
  // The threads mostly sleep in the kernel, so their number is a queue depth rather than a count of cores.
  static constexpr std::size_t thread_count = 16;

  void serve() {
    while (const auto piece = reads_.take()) {
      std::exception_ptr failure;
      try {
        piece->source(piece->offset, piece->into);
      } catch (...) {
        failure = std::current_exception();
      }
      reads_.finish(*piece, std::move(failure));
    }
  }

  PendingReads<Reader> reads_{mib(4)};
  std::vector<std::jthread> threads_;
};

}  // namespace ntx::detail
