// Makes reads misbehave, at the lowest level that a test can reach: pread(), the ring, and the mock of cuFile.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <limits>
#include <memory>
#include <optional>

#include "ntx/io/ring_backend.hpp"
#include "ntx/io/uring.hpp"

namespace ntx::test {

/// What is to go wrong. The counts are used up, one for each read that they affect.
struct Faults {
  static constexpr std::uint64_t none = std::numeric_limits<std::uint64_t>::max();

  std::atomic<std::uint64_t> most_bytes = none;  ///< For one call.
  std::atomic<std::uint64_t> bad_offset = none;  ///< Reads stop short of it, and fail there with EIO.
  std::atomic<std::uint64_t> bad_from = none;    ///< Reads that reach beyond it fail with EIO.
  std::atomic<int> direct_error = 0;             ///< For every read with O_DIRECT.
  std::atomic<int> interruptions = 0;            ///< EINTR.

  // Of the ring alone.
  std::atomic<int> busy_completions = 0;  ///< EAGAIN.
  std::atomic<int> failing_submissions = 0;
  std::atomic<int> submission_error = 0;
  std::atomic<std::uint64_t> stalled_from = none;  ///< Completions from this offset on are held back.

  // What happened.
  std::atomic<std::uint64_t> bytes_allowed = 0;
  std::atomic<int> registered_requests = 0;
  std::atomic<int> submissions = 0;
};

Faults& faults();

/// Clears the faults when it ends. Declare it before the backend, which may still be reading until it goes.
struct FaultScope {
  FaultScope() { clear(); }
  FaultScope(const FaultScope&) = delete;
  FaultScope& operator=(const FaultScope&) = delete;
  ~FaultScope() { clear(); }

  static void clear() { std::construct_at(&faults()); }
};

/// Takes one from a count of faults, if any is left.
inline bool use_one(std::atomic<int>& count) {
  int left = count;
  while (left > 0 && !count.compare_exchange_weak(left, left - 1)) {
  }
  return left > 0;
}

/// How many bytes a read may move, or its negated errno.
std::int64_t allowance(int fd, std::uint64_t offset, std::uint64_t bytes);

/// This program's pread().
ssize_t faulty_pread(int fd, void* into, std::size_t bytes, off_t offset);

/// A real ring whose requests are cut short, and whose completions are rewritten or held back.
class FaultyRing {
 public:
  FaultyRing(unsigned entries, int doorbell) : ring_{entries, doorbell} {}

  bool register_buffer(std::span<std::byte> buffer) { return ring_.register_buffer(buffer); }
  void unregister_buffer() { ring_.unregister_buffer(); }

  void queue(detail::RingRequest request) {
    std::int64_t allowed = allowance(request.fd, request.offset, request.into.size());
    if (use_one(faults().busy_completions)) allowed = -EAGAIN;
    if (request.registered) ++faults().registered_requests;
    requests_.at(request.tag) = {request.offset, allowed < 0 ? static_cast<int>(allowed) : 0};
    request.into = request.into.first(allowed < 0 ? 0 : allowed);
    ring_.queue(request);
  }

  int submit() {
    ++faults().submissions;
    return use_one(faults().failing_submissions) ? -faults().submission_error : ring_.submit();
  }

  std::optional<detail::RingCompletion> reap() {
    while (const auto completion = ring_.reap()) held_.push_back(*completion);
    const auto due = std::ranges::find_if(
        held_, [&](const auto& completion) { return requests_.at(completion.tag).offset < faults().stalled_from; });
    if (due == held_.end()) return std::nullopt;
    detail::RingCompletion completion = *due;
    held_.erase(due);
    if (const int error = requests_.at(completion.tag).error; error != 0) completion.result = error;
    return completion;
  }

 private:
  struct Request {
    std::uint64_t offset = 0;
    int error = 0;
  };

  detail::KernelRing ring_;
  std::array<Request, 1024> requests_;
  std::deque<detail::RingCompletion> held_;
};

using FaultyUring = detail::RingBackend<FaultyRing>;

}  // namespace ntx::test
