// Names the files that people mistake for GGUF.
#pragma once

#include <algorithm>
#include <string_view>

namespace ntx::detail {

/// What a file is, judged by its first bytes, which are not GGUF's.
inline std::string_view describe_foreign_file(std::string_view start) {
  if (start.empty()) return "is empty; its download may have failed";
  if (start.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer, not the model itself; fetch that with `git lfs pull`";
  }
  for (const std::string_view magic : {"lmgg", "fmgg", "tjgg"}) {
    if (start.starts_with(magic)) return "is in the old GGML format, which GGUF replaced; get a GGUF file of the model";
  }
  // A safetensors file starts with the 64-bit length of a JSON object.
  if (start.size() > 8 && start.substr(4, 5) == std::string_view{"\0\0\0\0{", 5}) {
    return "is a safetensors file, not GGUF; run ntx-convert on its folder";
  }
  if (start.starts_with("PK\3\4")) return "is a ZIP archive or a PyTorch checkpoint, not GGUF";
  if (start.starts_with("\x1f\x8b")) return "is compressed with gzip; unpack it first";
  if (start.find_first_not_of('\0') == std::string_view::npos) {
    return "starts with zeros, not with GGUF's magic; it may not have been written to its end";
  }
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(" \t\r\n")));
  if (start.starts_with('<'))
    return "is an HTML or XML page, not GGUF; the download fetched a page instead of the model";
  if (start.starts_with('{')) return "is JSON, not GGUF; for a safetensors model, run ntx-convert on its folder";
  return "is not a GGUF file: it does not start with 'GGUF'";
}

}  // namespace ntx::detail
