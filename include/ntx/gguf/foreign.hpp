// Names the files that people mistake for a model.
#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

namespace ntx::detail {

inline std::string_view skip_blanks(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  return text.substr(std::min(text.size(), text.find_first_not_of(" \t\r\n")));
}

/// What stands in for a file that was not fetched, judged by its first bytes.
inline std::optional<std::string_view> describe_failed_download(std::string_view start) {
  if (start.empty()) return "is empty; its download may have failed";
  start = skip_blanks(start);
  if (start.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`";
  }
  for (const std::string_view tag : {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<?xml"}) {
    if (start.starts_with(tag)) return "is an HTML or XML page; the download fetched that instead of the file";
  }
  return std::nullopt;
}

/// What a file is, judged by its first bytes, which are not GGUF's.
inline std::string_view describe_foreign_file(std::string_view start) {
  if (const auto cause = describe_failed_download(start)) return *cause;
  for (const std::string_view magic : {"lmgg", "fmgg", "tjgg"}) {
    if (start.starts_with(magic)) return "is in the old GGML format, which GGUF replaced; get a GGUF file of the model";
  }
  // A safetensors file starts with the 64-bit length of a JSON object.
  if (start.size() > 8 && start.substr(4, 5) == std::string_view{"\0\0\0\0{", 5}) {
    return "is a safetensors file, not GGUF; run ntx-convert on its folder";
  }
  if (start.starts_with("ntx nvme map ")) return "is an NVMe map, which is read with --io nvme (io::Nvme)";
  if (start.starts_with("PK\3\4")) return "is a ZIP archive or a PyTorch checkpoint, not GGUF";
  if (start.starts_with("\x1f\x8b")) return "is compressed with gzip; unpack it first";
  if (start.find_first_not_of('\0') == std::string_view::npos) {
    return "starts with zeros, not with GGUF's magic; it may not have been written to its end";
  }
  if (skip_blanks(start).starts_with('{')) {
    return "is JSON, not GGUF; for a safetensors model, run ntx-convert on its folder";
  }
  return "is not a GGUF file: it does not start with 'GGUF'";
}

}  // namespace ntx::detail
