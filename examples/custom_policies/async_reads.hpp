// An IoBackend of one's own.
#pragma once

#include <atomic>
#include <fstream>
#include <future>
#include <memory>
#include <ntx/core/error.hpp>
#include <ntx/io/backend.hpp>
#include <vector>

/// Gives each read a thread and a stream of its own, and counts the bytes.
class AsyncReads {
 public:
  std::uint64_t open(const std::filesystem::path& path) {
    std::error_code error;
    const std::uint64_t size = std::filesystem::file_size(path, error);
    if (error) throw ntx::IoError{path.string() + ": " + error.message()};
    paths_.push_back(path);
    return size;
  }

  static std::size_t alignment() { return 1; }
  static bool writes_device_memory() { return false; }

  std::future<void> submit(const ntx::io::Read& read) {
    *bytes_ += read.into.size();
    return std::async(std::launch::async, [path = paths_.at(read.file), read] {
      std::ifstream file{path, std::ios::binary};
      if (!file.seekg(read.offset).read(reinterpret_cast<char*>(read.into.data()), read.into.size()))
        throw ntx::IoError{path.string() + ": cannot read at byte " + std::to_string(read.offset)};
    });
  }
  static void wait(std::future<void> ticket) { ticket.get(); }

  /// Optional, and what Engine::describe_io() returns.
  std::string describe() const { return "std::async, " + std::to_string(*bytes_) + " bytes so far"; }

 private:
  std::vector<std::filesystem::path> paths_;
  // The engine reads ahead on a thread of its own, while the program may ask for the count.
  std::unique_ptr<std::atomic<std::uint64_t>> bytes_ = std::make_unique<std::atomic<std::uint64_t>>();
};

static_assert(ntx::io::IoBackend<AsyncReads>);
