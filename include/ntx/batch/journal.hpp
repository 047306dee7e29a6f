// A file of lines that survives a crash: they are appended whole, or the file is replaced in one step.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "ntx/text/text_file.hpp"

namespace ntx::detail {

class Journal {
 public:
  /// Makes the file if need be, and keeps other journals off it. "-" is stdout, which like any pipe is only written to.
  explicit Journal(const std::filesystem::path& path) : name_{path == "-" ? "standard output" : path.string()} {
    std::error_code ignored;
    regular_ = path != "-" && !std::filesystem::is_other(path, ignored);
    file_ = Descriptor{
        path == "-" ? ::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                    : ::open(path.c_str(), (regular_ ? O_RDWR : O_WRONLY) | O_CREAT | O_APPEND | O_CLOEXEC, 0666)};
    if (!file_) throw failure("cannot open");
    // Some network file systems have no locks, which is no reason to refuse them.
    if (regular_ && ::flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      throw IoError{name_ + ": another batch is writing to it"};
  }

  const std::string& name() const { return name_; }

  /// What it holds, a torn last line included, or at least the first `enough` bytes of that.
  std::string read(std::size_t enough = std::string::npos) const {
    if (!regular_) return {};
    if (::lseek(file_.get(), 0, SEEK_SET) != 0) throw failure("cannot read");
    return read_all(file_.get(), name_, enough);
  }

  /// Returns once they are on the disk. If that fails, the file is as it was.
  void append(std::string_view lines) const {
    const off_t end = regular_ ? ::lseek(file_.get(), 0, SEEK_END) : -1;
    try {
      write(file_, lines);
    } catch (const IoError&) {
      // If this fails too, the next run drops the torn line.
      [[maybe_unused]] const int status = end >= 0 ? ::ftruncate(file_.get(), end) : 0;
      throw;
    }
  }

  /// Shortens it, which needs no room on the disk.
  void cut(std::size_t bytes) const {
    if (::ftruncate(file_.get(), static_cast<off_t>(bytes)) != 0) throw failure("cannot write");
  }

  void replace(std::string_view lines) {
    const std::string target = std::filesystem::canonical(name_).string();
    std::string draft = target + ".XXXXXX";
    Descriptor file{::mkostemp(draft.data(), O_APPEND | O_CLOEXEC)};
    if (!file) throw failure("cannot make a file beside it");
    try {
      struct stat status{};
      if (::fstat(file_.get(), &status) != 0) throw failure("cannot read");
      // Neither is offered by every file system.
      static_cast<void>(::fchmod(file.get(), status.st_mode));
      static_cast<void>(::flock(file.get(), LOCK_EX | LOCK_NB));
      write(file, lines);
      if (::rename(draft.c_str(), target.c_str()) != 0) throw failure("cannot replace it");
    } catch (const IoError&) {
      static_cast<void>(::unlink(draft.c_str()));
      throw;
    }
    file_ = std::move(file);
  }

 private:
  IoError failure(const char* what) const { return IoError{concat(name_, ": ", what, ": ", errno_text(errno))}; }

  void write(const Descriptor& file, std::string_view bytes) const {
    if (!write_all(file, std::as_bytes(std::span{bytes}))) throw failure("cannot write");
    if (regular_ && ::fdatasync(file.get()) != 0 && errno != EINVAL) throw failure("cannot write");
  }

  std::string name_;
  bool regular_ = false;
  Descriptor file_;
};

}  // namespace ntx::detail
