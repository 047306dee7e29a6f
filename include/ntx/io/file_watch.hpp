// Notices when a model's files change under it, after which their bytes no longer fit the header that was read.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ntx/core/mapping_guard.hpp"
#include "ntx/io/backend.hpp"

namespace ntx::detail {

/// It follows files and not their names: one that is deleted, or has another moved over it, stays whole while open.
class FileWatch {
 public:
  /// Call it for each file in turn, before any of that is read. A path that leads to no file is not watched, since a
  /// backend may serve files of its own.
  void add(const std::filesystem::path& path) {
    File& file = files_.emplace_back(File{path, Descriptor{::open(path.c_str(), O_PATH | O_CLOEXEC)}});
    if (file.fd && (::fstat(file.fd.get(), &file.first) != 0 || !S_ISREG(file.first.st_mode))) file.fd = Descriptor{};
  }

  /// Covers a backend's mapping of a file, which must outlive this.
  void add_mapping(io::FileId id, std::span<const std::byte> mapping) {
    if (File& file = files_.at(id); !mapping.empty() && !file.guard) file.guard.emplace(mapping);
  }
  bool has_mappings() const {
    return std::ranges::any_of(files_, [](const File& file) { return file.guard.has_value(); });
  }

  /// Throws if what was read so far cannot be trusted, and from then on always: a cache may hold the wrong bytes.
  void check() {
    for (auto file = files_.begin(); file != files_.end() && failure_.empty(); ++file) {
      if (const std::string cause = file->change(); !cause.empty())
        failure_ = concat(file->path.string(), ": ", cause, "; load the model again");
    }
    if (!failure_.empty()) throw IoError{failure_};
  }

  /// For when a backend may have opened the files again, by name.
  void check_names() const {
    for (const File& file : files_) {
      struct stat now{};
      if (!file.fd || ::stat(file.path.c_str(), &now) != 0) continue;
      if (now.st_dev != file.first.st_dev || now.st_ino != file.first.st_ino)
        throw IoError{file.path.string() + ": the file was replaced while loading; load the model again"};
    }
  }

 private:
  struct File {
    std::filesystem::path path;
    Descriptor fd;
    struct stat first{};
    std::optional<MappingGuard> guard{};

    /// A write sets the time before it changes any byte.
    std::string change() const {
      struct stat now = first;
      if (fd && ::fstat(fd.get(), &now) != 0) return "the file is gone: " + errno_text(errno);
      if (now.st_size < first.st_size) return "the file was truncated while in use";
      if (now.st_size != first.st_size || now.st_mtim.tv_sec != first.st_mtim.tv_sec ||
          now.st_mtim.tv_nsec != first.st_mtim.tv_nsec)
        return "the file was changed while in use";
      return guard && guard->tripped() ? "cannot read a page of the mapped file" : "";
    }
  };

  std::vector<File> files_;
  std::string failure_;
};

}  // namespace ntx::detail
