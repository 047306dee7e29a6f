// The reads between submit and wait, shared by a backend's caller and its threads.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "ntx/core/bytes.hpp"
#include "ntx/core/stopwatch.hpp"
#include "ntx/io/backend.hpp"

namespace ntx::detail {

inline bool lies_within(std::span<const std::byte> part, std::span<const std::byte> whole) {
  const std::less_equal<> in_order;
  return in_order(whole.data(), part.data()) && in_order(part.data() + part.size(), whole.data() + whole.size());
}

/// How long a thread polls for an urgent read. Waking it would add a tenth to the time of reading an expert.
inline constexpr double polling_seconds = 5e-3;

/// Names a read in flight.
enum class ReadTicket : std::size_t {};

/// Hands reads out in pieces and collects the outcomes. A file's reads go oldest first, and files get equal turns,
/// since they may lie on different drives. `Source` is a small value that says what to read from.
template <class Source>
class PendingReads {
 public:
  struct Piece {
    ReadTicket ticket{};
    Source source{};
    std::uint64_t offset = 0;
    std::span<std::byte> into;
  };

  explicit PendingReads(std::size_t piece_bytes) : PendingReads{piece_bytes, piece_bytes} {}
  PendingReads(std::size_t piece_bytes, std::size_t urgent_piece_bytes)
      : piece_bytes_{piece_bytes}, urgent_piece_bytes_{urgent_piece_bytes} {
    jobs_.reserve(256);
  }

  ReadTicket add(const Source& source, const io::Read& read) {
    const std::size_t pieces = ceil_div(read.into.size(), piece_bytes(read.urgent));
    std::unique_lock lock{mutex_};
    if (read.file >= pieces_out_.size()) pieces_out_.resize(read.file + 1);
    auto job = std::ranges::find(jobs_, false, &Job::used);
    if (job == jobs_.end()) job = jobs_.emplace(job);
    const auto ticket = static_cast<ReadTicket>(job - jobs_.begin());
    *job = {.used = true,
            .urgent = read.urgent,
            .file = read.file,
            .untaken = {ticket, source, read.offset, read.into},
            .order = next_order_++,
            .unfinished = pieces};
    lock.unlock();
    for (std::size_t piece = 0; piece < pieces; ++piece) added_.notify_one();
    return ticket;
  }

  /// The next piece of a file that has fewer than `most_out` unfinished, if there is one.
  std::optional<Piece> try_take(unsigned most_out) {
    const std::scoped_lock lock{mutex_};
    return cut_piece(most_out);
  }

  /// Sleeps until there is a piece. Nothing after close().
  std::optional<Piece> take() {
    std::unique_lock lock{mutex_};
    for (; !closed_; added_.wait(lock)) {
      if (auto piece = cut_piece(std::numeric_limits<unsigned>::max())) return piece;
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
    --pieces_out_[job.file];
    if (--job.unfinished > 0) return;
    lock.unlock();
    finished_.notify_all();
  }

  void wait(ReadTicket ticket) {
    std::unique_lock lock{mutex_};
    const auto index = static_cast<std::size_t>(ticket);
    for (const Stopwatch waiting;
         jobs_[index].urgent && jobs_[index].unfinished > 0 && waiting.seconds() < polling_seconds; lock.lock()) {
      lock.unlock();
      std::this_thread::yield();
    }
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
    bool urgent = false;
    io::FileId file = 0;
    Piece untaken;
    std::uint64_t order = 0;
    std::size_t unfinished = 0;
    std::exception_ptr failure = nullptr;
    std::uint64_t failed_at = 0;
  };

  std::optional<Piece> cut_piece(unsigned most_out) {
    const auto rank = [&](const Job& job) { return std::pair{pieces_out_[job.file], job.order}; };
    Job* next = nullptr;
    for (Job& job : jobs_) {
      if (job.untaken.into.empty() || pieces_out_[job.file] >= most_out) continue;
      if (next == nullptr || rank(job) < rank(*next)) next = &job;
    }
    if (closed_ || next == nullptr) return std::nullopt;
    ++pieces_out_[next->file];
    Piece piece = next->untaken;
    piece.into = piece.into.first(std::min(piece.into.size(), piece_bytes(next->urgent)));
    next->untaken.offset += piece.into.size();
    next->untaken.into = next->untaken.into.subspan(piece.into.size());
    return piece;
  }

  std::size_t piece_bytes(bool urgent) const { return urgent ? urgent_piece_bytes_ : piece_bytes_; }

  const std::size_t piece_bytes_;
  const std::size_t urgent_piece_bytes_;
  std::mutex mutex_;
  std::condition_variable added_;
  std::condition_variable finished_;
  std::vector<Job> jobs_;
  std::vector<unsigned> pieces_out_;  // By file.
  std::uint64_t next_order_ = 0;
  bool closed_ = false;
};

}  // namespace ntx::detail
