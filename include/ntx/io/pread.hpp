#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>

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
    std::optional<detail::InputFile> direct = cache_ == PageCache::bypass ? detail::open_direct(path) : std::nullopt;
    const bool is_direct = direct.has_value();
    files_.push_back(direct ? std::move(*direct) : detail::InputFile{path});
    direct_files_ += is_direct ? 1 : 0;
    return files_.back().size();
  }

  std::size_t alignment() const { return direct_files_ > 0 ? detail::page_bytes : 1; }
  static bool writes_device_memory() { return false; }

  detail::ReadWorkers::Ticket submit(const Read& read) {
    return workers_->submit(files_.at(read.file), read.offset, read.into);
  }
  void wait(detail::ReadWorkers::Ticket ticket) { workers_->wait(ticket); }

  std::string describe() const {
    if (cache_ == PageCache::use) return "pread through the page cache";
    return direct_files_ == files_.size() ? "pread with O_DIRECT"
                                          : "pread through the page cache (the file system refuses O_DIRECT)";
  }

 private:
  PageCache cache_ = PageCache::bypass;
  std::deque<detail::InputFile> files_;
  std::size_t direct_files_ = 0;
  // The threads mostly sleep in the kernel, so their number is a queue depth rather than a count of cores.
  std::unique_ptr<detail::ReadWorkers> workers_ = std::make_unique<detail::ReadWorkers>(16);
};

static_assert(IoBackend<Pread>);

}  // namespace ntx::io
