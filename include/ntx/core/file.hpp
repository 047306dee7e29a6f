// An open file, read by offset.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <utility>

#include "ntx/core/bytes.hpp"
#include "ntx/core/error.hpp"

namespace ntx::detail {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_{fd} {}
  Descriptor(Descriptor&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) ::close(fd_);
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

/// A regular file, open for reading.
class InputFile {
 public:
  // O_NONBLOCK keeps the open of a FIFO from hanging; it has no effect on a regular file.
  explicit InputFile(const std::filesystem::path& path, int flags = 0)
      : path_{path}, fd_{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | flags)} {
    struct stat status{};
    if (!fd_ || ::fstat(fd_.get(), &status) != 0) {
      throw IoError{concat(path.string(), ": cannot open: ", errno_text(errno))};
    }
    if (!S_ISREG(status.st_mode)) {
      throw IoError{concat(path.string(), S_ISDIR(status.st_mode) ? ": is a folder, not a file" : ": is not a file")};
    }
    if (::fcntl(fd_.get(), F_SETFL, flags) != 0) {
      throw IoError{concat(path.string(), ": cannot open: ", errno_text(errno))};
    }
    size_ = static_cast<std::uint64_t>(status.st_size);
  }

  const std::filesystem::path& path() const { return path_; }
  int fd() const { return fd_.get(); }
  /// The size when it was opened.
  std::uint64_t size() const { return size_; }

  /// Fills `into`, as far as size() reaches. Throws if the file has become shorter since.
  void read(std::uint64_t offset, std::span<std::byte> into) const {
    const std::uint64_t wanted = std::min<std::uint64_t>(into.size(), left_after(size_, offset));
    for (std::uint64_t done = 0; done < wanted;) {
      const ssize_t count = ::pread(fd(), into.data() + done, into.size() - done, static_cast<off_t>(offset + done));
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) throw read_error(offset + done, count == 0 ? 0 : errno);
      done += static_cast<std::uint64_t>(count);
    }
  }

  /// The error for a read that failed with `code`, or with 0 for one that met the file's end too soon.
  IoError read_error(std::uint64_t offset, int code) const {
    return IoError{concat(path_.string(), ": cannot read at offset ", offset, ": ",
                          code == 0 ? "the file was truncated while in use" : errno_text(code))};
  }

 private:
  std::filesystem::path path_;
  Descriptor fd_;
  std::uint64_t size_ = 0;
};

}  // namespace ntx::detail
