#pragma once

#include <deque>
#include <string>
#include <utility>

#include "ntx/core/pages.hpp"
#include "ntx/io/backend.hpp"
#include "ntx/io/file_reads.hpp"

namespace ntx::detail {

/// What is behind io::Mmap.
class MmapBackend {
 public:
  std::uint64_t open(const std::filesystem::path& path) {
    util::InputFile file{path};
    util::Pages pages{file};
    files_.push_back({std::move(file), std::move(pages)});
    return files_.back().file.size();
  }

  static std::size_t alignment() { return 1; }
  static bool writes_device_memory() { return false; }
  std::span<const std::byte> mapping(io::FileId file) const { return files_.at(file).pages.span(); }

  // Copies go around the mapping: touching it would add those pages to the process's memory, beyond the budget.
  FileReads::Ticket submit(const io::Read& read) { return reads_.submit(files_.at(read.file).file, read, true); }
  void wait(const FileReads::Ticket& ticket) { reads_.wait(ticket); }

  static std::string describe() { return "mmap"; }

 private:
  struct MappedFile {
    util::InputFile file;
    util::Pages pages;
  };

  std::deque<MappedFile> files_;
  FileReads reads_;
};

static_assert(io::IoBackend<MmapBackend> && io::Maps<MmapBackend>);

}  // namespace ntx::detail
