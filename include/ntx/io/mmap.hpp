#pragma once

#include <deque>
#include <memory>
#include <string>
#include <utility>

#include "ntx/core/pages.hpp"
#include "ntx/io/backend.hpp"
#include "ntx/io/read_workers.hpp"

namespace ntx::io {

/// Maps the files, so that the RAM tier is the page cache itself: nothing is copied, and processes share it.
class Mmap {
 public:
  std::uint64_t open(const std::filesystem::path& path) {
    detail::InputFile file{path};
    detail::Pages pages{file};
    files_.push_back({std::move(file), std::move(pages)});
    return files_.back().file.size();
  }

  static std::size_t alignment() { return 1; }
  static bool writes_device_memory() { return false; }
  std::span<const std::byte> mapping(FileId file) const { return files_.at(file).pages.span(); }

  // Copies go around the mapping: touching it would add those pages to the process's memory, beyond the budget.
  detail::ReadTicket submit(const Read& read) { return workers_->submit({&files_.at(read.file).file}, read); }
  void wait(detail::ReadTicket ticket) { workers_->wait(ticket); }

  static std::string describe() { return "mmap"; }

 private:
  struct MappedFile {
    detail::InputFile file;
    detail::Pages pages;
  };

  std::deque<MappedFile> files_;
  std::unique_ptr<detail::FileWorkers> workers_ = std::make_unique<detail::FileWorkers>();
};

static_assert(IoBackend<Mmap> && Maps<Mmap>);

}  // namespace ntx::io
