// Opening a file so that reads bypass the page cache.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <optional>

#include "ntx/core/file.hpp"
#include "ntx/core/pages.hpp"

namespace ntx::detail {

/// Nothing if O_DIRECT does not work there with page-aligned reads. Some file systems accept the flag and refuse
/// the first read, so one is tried.
inline std::optional<InputFile> open_direct(const std::filesystem::path& path) {
  const Pages page{page_bytes};
  try {
    InputFile file{path, O_DIRECT};
    file.read(file.size() > page_bytes ? page_bytes : 0, page.span());
    return file;
  } catch (const IoError&) {
    return std::nullopt;
  }
}

}  // namespace ntx::detail
