#include "io/faults.hpp"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>

namespace ntx::test {

Faults& faults() {
  static Faults instance;
  return instance;
}

std::int64_t allowance(int fd, std::uint64_t offset, std::uint64_t bytes) {
  Faults& plan = faults();
  if (use_one(plan.interruptions)) return -EINTR;
  if (plan.direct_error != 0 && (::fcntl(fd, F_GETFL) & O_DIRECT) != 0) return -plan.direct_error;
  const std::uint64_t bad = plan.bad_offset;
  if (offset == bad || offset + bytes > plan.bad_from) return -EIO;
  const std::uint64_t allowed = std::min({bytes, plan.most_bytes.load(), offset < bad ? bad - offset : bytes});
  plan.bytes_allowed += allowed;
  return static_cast<std::int64_t>(allowed);
}

ssize_t faulty_pread(int fd, void* into, std::size_t bytes, off_t offset) {
  const std::int64_t allowed = allowance(fd, offset, bytes);
  if (allowed < 0) {
    errno = static_cast<int>(-allowed);
    return -1;
  }
  const iovec range{into, static_cast<std::size_t>(allowed)};
  return ::preadv(fd, &range, 1, offset);
}

// These take the place of libc's, under both of the names that its headers may choose.
ssize_t replace_pread(int fd, void* into, std::size_t bytes, off_t offset) asm("pread");
ssize_t replace_pread64(int fd, void* into, std::size_t bytes, off_t offset) asm("pread64");
ssize_t replace_pread(int fd, void* into, std::size_t bytes, off_t offset) {
  return faulty_pread(fd, into, bytes, offset);
}
ssize_t replace_pread64(int fd, void* into, std::size_t bytes, off_t offset) {
  return faulty_pread(fd, into, bytes, offset);
}

}  // namespace ntx::test
