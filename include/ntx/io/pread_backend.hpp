#pragma once

#include <algorithm>
#include <deque>
#include <string>

#include "ntx/io/direct_file.hpp"
#include "ntx/io/file_reads.hpp"
#include "ntx/io/pread.hpp"

namespace ntx::detail {

/// What is behind io::Pread.
class PreadBackend {
 public:
  explicit PreadBackend(io::PageCache cache) : cache_{cache} {}

  std::uint64_t open(const std::filesystem::path& path) {
    files_.push_back(cache_ == io::PageCache::bypass ? util::open_preferring_direct(path) : util::InputFile{path});
    if (files_.back().direct()) alignment_ = util::page_bytes;
    return files_.back().size();
  }

  std::size_t alignment() const { return alignment_; }
  static bool writes_device_memory() { return false; }

  FileReads::Ticket submit(const io::Read& read) { return reads_.submit(files_.at(read.file), read, alignment_ == 1); }
  void wait(const FileReads::Ticket& ticket) { reads_.wait(ticket); }

  std::string describe() const {
    if (cache_ == io::PageCache::use) return "pread through the page cache";
    return "pread" + direct_or_why_not(std::ranges::all_of(files_, &util::InputFile::direct));
  }

 private:
  io::PageCache cache_;
  std::deque<util::InputFile> files_;
  std::size_t alignment_ = 1;
  FileReads reads_;
};

static_assert(io::IoBackend<PreadBackend>);

}  // namespace ntx::detail
