// Asynchronous reads of open files, on threads that call pread.
//
// Handing a table's row to a thread takes ten times as long as copying it from the page cache, yet a long prompt has
// too many rows for one thread. So small reads are handed on in bundles, and the caller does any that fill none.
#pragma once

#include <fcntl.h>

#include <array>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "ntx/core/file.hpp"
#include "ntx/io/read_workers.hpp"

namespace ntx::detail {

class ReadBundle {
 public:
  static constexpr std::size_t capacity = 32;

  bool is_full() const { return size_ == capacity; }

  /// Returns its index.
  std::size_t add(const InputFile& file, const io::Read& read) {
    reads_[size_] = {&file, read.offset, read.into};
    return size_++;
  }

  /// The kernel is first told of them all, so that a drive has them at once.
  void run() {
    for (const Read& read : std::span{reads_}.first(size_)) {
      // Only a hint: if it fails, the read still works or names the cause.
      static_cast<void>(::posix_fadvise(read.file->fd(), static_cast<off_t>(read.offset),
                                        static_cast<off_t>(read.into.size()), POSIX_FADV_WILLNEED));
    }
    for (std::size_t index = 0; index < size_; ++index) {
      try {
        reads_[index].file->read(reads_[index].offset, reads_[index].into);
      } catch (...) {
        failures_[index] = std::current_exception();
      }
    }
  }

  /// After run().
  void check(std::size_t index) const {
    if (failures_[index]) std::rethrow_exception(failures_[index]);
  }

  std::optional<ReadTicket> handed_on;  ///< Until it is waited for.

 private:
  struct Read {
    const InputFile* file = nullptr;
    std::uint64_t offset = 0;
    std::span<std::byte> into;
  };

  std::array<Read, capacity> reads_;
  std::array<std::exception_ptr, capacity> failures_;
  std::size_t size_ = 0;
};

class FileReads {
 public:
  struct Ticket {
    ReadTicket alone{};
    std::shared_ptr<ReadBundle> bundle{};  ///< If it is in one.
    std::size_t index = 0;
  };

  /// `file` must outlive the wait.
  Ticket submit(const InputFile& file, const io::Read& read, bool through_page_cache) {
    if (!through_page_cache || read.into.empty() || read.into.size() > most_bundled_bytes)
      return {workers_->submit({&file}, read)};
    if (!open_ || open_->is_full()) {
      auto next = std::make_shared<ReadBundle>();
      // Any small read makes it one piece.
      if (open_) open_->handed_on = workers_->submit({.bundle = open_}, read);
      open_ = std::move(next);
    }
    return {.bundle = open_, .index = open_->add(file, read)};
  }

  void wait(const Ticket& ticket) {
    if (!ticket.bundle) return workers_->wait(ticket.alone);
    if (ticket.bundle == open_) std::exchange(open_, nullptr)->run();
    if (const auto handed_on = std::exchange(ticket.bundle->handed_on, std::nullopt)) workers_->wait(*handed_on);
    ticket.bundle->check(ticket.index);
  }

 private:
  static constexpr std::size_t most_bundled_bytes = kib(16);

  /// Reads a piece of the file, or else the whole bundle.
  struct Source {
    const InputFile* file = nullptr;
    std::shared_ptr<ReadBundle> bundle{};

    void operator()(std::uint64_t offset, std::span<std::byte> into) const {
      bundle ? bundle->run() : file->read(offset, into);
    }
  };

  std::shared_ptr<ReadBundle> open_;
  std::unique_ptr<ReadWorkers<Source>> workers_ = std::make_unique<ReadWorkers<Source>>();
};

}  // namespace ntx::detail
