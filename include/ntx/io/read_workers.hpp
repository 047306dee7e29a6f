// Threads that turn blocking reads into asynchronous ones.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "ntx/core/file.hpp"

namespace ntx::detail {

/// Serves reads oldest first, each cut into pieces that go to the drive at once.
class ReadWorkers {
 public:
  /// Names a read in flight.
  enum class Ticket : std::size_t {};

  explicit ReadWorkers(unsigned most_threads) : most_threads_{most_threads} { jobs_.reserve(256); }
  ReadWorkers(const ReadWorkers&) = delete;
  ReadWorkers& operator=(const ReadWorkers&) = delete;
  ~ReadWorkers() {
    {
      const std::scoped_lock lock{mutex_};
      stopping_ = true;
    }
    submitted_.notify_all();
  }

  /// `file` must outlive the wait.
  Ticket submit(const InputFile& file, std::uint64_t offset, std::span<std::byte> into) {
    while (threads_.size() < most_threads_) threads_.emplace_back([this] { serve(); });
    const std::size_t pieces = ceil_div(into.size(), piece_bytes);
    std::unique_lock lock{mutex_};
    auto job = std::ranges::find(jobs_, nullptr, &Job::file);
    if (job == jobs_.end()) job = jobs_.emplace(job);
    *job = {&file, offset, into, next_order_++, pieces, nullptr};
    const auto ticket = static_cast<Ticket>(job - jobs_.begin());
    lock.unlock();
    for (std::size_t piece = 0; piece < std::min(pieces, threads_.size()); ++piece) submitted_.notify_one();
    return ticket;
  }

  void wait(Ticket ticket) {
    std::unique_lock lock{mutex_};
    const auto index = static_cast<std::size_t>(ticket);
    finished_.wait(lock, [&] { return jobs_[index].unfinished == 0; });
    if (const Job job = std::exchange(jobs_[index], {}); job.failure) std::rethrow_exception(job.failure);
  }

 private:
  static constexpr std::size_t piece_bytes = mib(4);

  struct Job {
    const InputFile* file = nullptr;  // Null while the entry is free.
    std::uint64_t offset = 0;         // Of the part that no thread has taken yet.
    std::span<std::byte> untaken;
    std::uint64_t order = 0;
    std::size_t unfinished = 0;
    std::exception_ptr failure;
  };

  void serve() {
    std::unique_lock lock{mutex_};
    while (!stopping_) {
      const auto job = std::ranges::min_element(
          jobs_, {}, [](const Job& candidate) { return std::pair{candidate.untaken.empty(), candidate.order}; });
      if (job == jobs_.end() || job->untaken.empty()) {
        submitted_.wait(lock);
        continue;
      }
      const auto index = static_cast<std::size_t>(job - jobs_.begin());
      const InputFile& file = *job->file;
      const auto piece = job->untaken.first(std::min(job->untaken.size(), piece_bytes));
      const std::uint64_t offset = std::exchange(job->offset, job->offset + piece.size());
      job->untaken = job->untaken.subspan(piece.size());

      lock.unlock();
      std::exception_ptr failure;
      try {
        file.read(offset, piece);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      if (failure) jobs_[index].failure = std::move(failure);
      if (--jobs_[index].unfinished == 0) finished_.notify_all();
    }
  }

  unsigned most_threads_;
  std::mutex mutex_;
  std::condition_variable submitted_;
  std::condition_variable finished_;
  std::vector<Job> jobs_;
  std::uint64_t next_order_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace ntx::detail
