// Whether a file is in RAM already.
#pragma once

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/vfs.h>

#include <filesystem>
#include <random>

#include "ntx/core/file.hpp"

namespace ntx::detail {

/// From disks. 0 if the kernel does not say.
inline long blocks_read_by_thread() {
  rusage usage{};
  return ::getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_inblock : 0;
}

/// Judged from a sample of reads that may not wait. mincore() would call every page of another user's file cached.
inline bool mostly_cached(const std::filesystem::path& path) {
  const InputFile file{path};
  struct statfs system{};
  if (file.size() == 0 || (::fstatfs(file.fd(), &system) == 0 && system.f_type == TMPFS_MAGIC)) return true;
  // A miss starts a read. Keep that to one page, and look elsewhere next time.
  if (::posix_fadvise(file.fd(), 0, 0, POSIX_FADV_RANDOM) != 0) return false;
  std::mt19937_64 random{std::random_device{}()};
  constexpr int samples = 64;
  int misses = 0;
  for (int sample = 0; sample < samples && misses <= samples / 8; ++sample) {
    char byte = 0;
    const iovec into{&byte, 1};
    const long before = blocks_read_by_thread();
    const bool read = ::preadv2(file.fd(), &into, 1, static_cast<off_t>(random() % file.size()), RWF_NOWAIT) == 1;
    // A fast disk can finish that read before the call returns.
    if (!read || blocks_read_by_thread() != before) ++misses;
  }
  return misses <= samples / 8;
}

}  // namespace ntx::detail
