// The reads between submit and wait, shared by a backend's caller and its threads.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ntx/core/bytes.hpp"

namespace ntx::detail {

inline bool lies_within(std::span<const std::byte> part, std::span<const std::byte> whole) {
  const std::less_equal<> in_order;
  return in_order(whole.data(), part.data()) && in_order(part.data() + part.size(), whole.data() + whole.size());
}

/// Names a read in flight.
enum class ReadTicket : std::size_t {};

/// Hands reads out in pieces, oldest first, and collects the outcomes. `Source` is a small value that says what to
/// read from.
template <class Source>
class PendingReads {
 public:
  struct Piece {
    ReadTicket ticket{};
    Source source{};
    std::uint64_t offset = 0;
    std::span<std::byte> into;
  };

  explicit PendingReads(std::size_t piece_bytes) : piece_bytes_{piece_bytes} { jobs_.reserve(256); }

  ReadTicket add(Source source, std::uint64_t offset, std::span<std::byte> into) {
    const std::size_t pieces = ceil_div(into.size(), piece_bytes_);
    std::unique_lock lock{mutex_};
    auto job = std::ranges::find(jobs_, false, &Job::used);
    if (job == jobs_.end()) job = jobs_.emplace(job);
    const auto ticket = static_cast<ReadTicket>(job - jobs_.begin());
    *job = {.used = true, .untaken = {ticket, source, offset, into}, .order = next_order_++, .unfinished = pieces};
    lock.unlock();
    for (std::size_t piece = 0; piece < pieces; ++piece) added_.notify_one();
    return ticket;
  }

  /// The next piece whose source `has_room`, if there is one.
  template <class Predicate>
  std::optional<Piece> try_take(const Predicate& has_room) {
    const std::scoped_lock lock{mutex_};
    return cut_piece(has_room);
  }

  /// Sleeps until there is a piece. Nothing after close().
  std::optional<Piece> take() {
    std::unique_lock lock{mutex_};
    for (; !closed_; added_.wait(lock)) {
      if (auto piece = cut_piece([](const Source&) { return true; })) return piece;
    }
    return std::nullopt;
  }

  /// Reports that nothing will write to the piece any more. A read's failure is that of its earliest bad piece.
  void finish(const Piece& piece, std::exception_ptr failure) {
    std::unique_lock lock{mutex_};
    Job& job = jobs_[static_cast<std::size_t>(piece.ticket)];
    if (failure && (!job.failure || piece.offset < job.failed_at)) {
      job.failure = std::move(failure);
      job.failed_at = piece.offset;
    }
    if (--job.unfinished > 0) return;
    lock.unlock();
    finished_.notify_all();
  }

  void wait(ReadTicket ticket) {
    std::unique_lock lock{mutex_};
    const auto index = static_cast<std::size_t>(ticket);
    finished_.wait(lock, [&] { return jobs_[index].unfinished == 0; });
    if (const Job job = std::exchange(jobs_[index], {}); job.failure) std::rethrow_exception(job.failure);
  }

  /// Hands out no more pieces.
  void close() {
    {
      const std::scoped_lock lock{mutex_};
      closed_ = true;
    }
    added_.notify_all();
  }

 private:
  struct Job {
    bool used = false;
    Piece untaken;
    std::uint64_t order = 0;
    std::size_t unfinished = 0;
    std::exception_ptr failure = nullptr;
    std::uint64_t failed_at = 0;
  };

  template <class Predicate>
  std::optional<Piece> cut_piece(const Predicate& has_room) {
    Job* oldest = nullptr;
    for (Job& job : jobs_) {
      if (job.untaken.into.empty() || !has_room(job.untaken.source)) continue;
      if (oldest == nullptr || job.order < oldest->order) oldest = &job;
    }
    if (closed_ || oldest == nullptr) return std::nullopt;
    Piece piece = oldest->untaken;
    piece.into = piece.into.first(std::min(piece.into.size(), piece_bytes_));
    oldest->untaken.offset += piece.into.size();
    oldest->untaken.into = oldest->untaken.into.subspan(piece.into.size());
    return piece;
  }

  const std::size_t piece_bytes_;
  std::mutex mutex_;
  std::condition_variable added_;
  std::condition_variable finished_;
  std::vector<Job> jobs_;
  std::uint64_t next_order_ = 0;
  bool closed_ = false;
};

}  // namespace ntx::detail
