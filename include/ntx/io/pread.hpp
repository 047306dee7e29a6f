#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <string>

#include "ntx/io/backend.hpp"
#include "ntx/io/direct_file.hpp"
#include "ntx/io/read_workers.hpp"

namespace ntx::io {

enum class PageCache { bypass, use };

/// Blocking reads on worker threads. By default they use O_DIRECT, where the file system has it: a model that cycles
/// through a smaller page cache never hits it, and evicts everything else.
class Pread {
 public:
  Pread() = default;
  explicit Pread(PageCache cache) : cache_{cache} {}

  std::uint64_t open(const std::filesystem::path& path) {
    files_.push_back(cache_ == PageCache::bypass ? detail::open_preferring_direct(path) : detail::InputFile{path});
    if (files_.back().direct()) alignment_ = detail::page_bytes;
    return files_.back().size();
  }

  std::size_t alignment() const { return alignment_; }
  static bool writes_device_memory() { return false; }

  detail::ReadTicket submit(const Read& read) { return workers_->submit({&files_.at(read.file)}, read); }
  void wait(detail::ReadTicket ticket) { workers_->wait(ticket); }

  std::string describe() const {
    if (cache_ == PageCache::use) return "pread through the page cache";
    return "pread" + detail::direct_or_why_not(std::ranges::all_of(files_, &detail::InputFile::direct));
  }

 private:
  PageCache cache_ = PageCache::bypass;
  std::deque<detail::InputFile> files_;
  std::size_t alignment_ = 1;
  std::unique_ptr<detail::FileWorkers> workers_ = std::make_unique<detail::FileWorkers>();
};

static_assert(IoBackend<Pread>);

}  // namespace ntx::io
