#pragma once

#include <fcntl.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "ntx/io/direct_file.hpp"
#include "ntx/io/pread.hpp"
#include "ntx/io/read_workers.hpp"

namespace ntx::detail {

/// What is behind io::Pread.
class PreadBackend {
 public:
  struct Ticket {
    std::optional<ReadTicket> handed_on;
    io::Read own{};
  };

  explicit PreadBackend(io::PageCache cache) : cache_{cache} {}

  std::uint64_t open(const std::filesystem::path& path) {
    files_.push_back(cache_ == io::PageCache::bypass ? util::open_preferring_direct(path) : util::InputFile{path});
    if (files_.back().direct()) alignment_ = util::page_bytes;
    return files_.back().size();
  }

  std::size_t alignment() const { return alignment_; }
  static bool writes_device_memory() { return false; }

  /// Handing a row of a table to a thread takes ten times as long as copying it from the page cache. So the kernel is
  /// only told of a small read, which queues it if it must, and wait() does the rest.
  Ticket submit(const io::Read& read) {
    const util::InputFile& file = files_.at(read.file);
    if (alignment_ > 1 || read.into.size() > most_own_bytes) return {workers_->submit({&file}, read)};
    // Only a hint: if it fails, the read still works or names the cause.
    static_cast<void>(::posix_fadvise(file.fd(), static_cast<off_t>(read.offset), static_cast<off_t>(read.into.size()),
                                      POSIX_FADV_WILLNEED));
    return {std::nullopt, read};
  }
  void wait(const Ticket& ticket) {
    ticket.handed_on ? workers_->wait(*ticket.handed_on)
                     : files_[ticket.own.file].read(ticket.own.offset, ticket.own.into);
  }

  std::string describe() const {
    if (cache_ == io::PageCache::use) return "pread through the page cache";
    return "pread" + direct_or_why_not(std::ranges::all_of(files_, &util::InputFile::direct));
  }

 private:
  static constexpr std::size_t most_own_bytes = kib(16);

  io::PageCache cache_;
  std::deque<util::InputFile> files_;
  std::size_t alignment_ = 1;
  std::unique_ptr<FileWorkers> workers_ = std::make_unique<FileWorkers>();
};

static_assert(io::IoBackend<PreadBackend>);

}  // namespace ntx::detail
