// What the tools that write a model may replace, and how they report it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <map>
#include <optional>
#include <string>

#include "common/tool.hpp"
#include "ntx/core/bytes.hpp"
#include "ntx/core/file.hpp"
#include "ntx/gguf/parser.hpp"

namespace ntx::tool {

/// Whether writing to `path` would lose anything. The writer itself refuses what is not a regular file.
inline bool holds_data(const std::filesystem::path& path) {
  std::error_code missing;
  return std::filesystem::is_regular_file(path, missing) && !std::filesystem::is_empty(path);
}

/// Nothing unless it is a GGUF file that can be read.
inline std::optional<gguf::Metadata> metadata_of(const std::filesystem::path& path) try {
  const util::InputFile file{path};
  const auto read = [&](std::uint64_t offset, std::span<std::byte> into) { file.read(offset, into); };
  return gguf::parse_header(path.string(), file.size(), read).metadata;
} catch (const Error&) {
  return std::nullopt;
}

inline Error refusal_to_replace(const std::filesystem::path& path, std::string_view cause) {
  return Error{
      util::concat(path.string(), ": exists, and ", cause, "; choose another name, or replace it with --force")};
}

/// Whether `path`, or a link on the way to its bytes, lies in models--OWNER--REPO/blobs or /snapshots.
inline bool leads_into_hub_cache(const std::filesystem::path& path) {
  const auto is_inside = [](const std::filesystem::path& file) {
    const auto starts_store = [](const std::filesystem::path& folder, const std::filesystem::path& below) {
      return folder.string().starts_with("models--") && (below == "blobs" || below == "snapshots");
    };
    return std::adjacent_find(file.begin(), file.end(), starts_store) != file.end();
  };
  if (std::error_code missing; !std::filesystem::exists(path, missing)) return false;
  for (std::filesystem::path step = std::filesystem::absolute(path);;) {
    const std::filesystem::path folder = std::filesystem::canonical(step.parent_path());
    if (is_inside(step.lexically_normal()) || is_inside(folder)) return true;
    if (!std::filesystem::is_symlink(step)) return false;
    step = folder / std::filesystem::read_symlink(step);
  }
}

/// The writer follows links, and other programs trust a file in that cache to be what its name says.
inline void spare_hub_cache(const std::filesystem::path& path) {
  if (!leads_into_hub_cache(path)) return;
  throw Error{util::concat(path.string(),
                           ": is, or links to, a file in Hugging Face's cache, which other programs share; choose "
                           "another name")};
}

inline Json summarise(const gguf::Header& written, double seconds) {
  std::map<std::string, std::size_t> types;
  std::uint64_t tensor_bytes = 0;
  for (const gguf::TensorInfo& tensor : written.tensors) {
    ++types[std::string{tensor.layout.name}];
    tensor_bytes += tensor.bytes();
  }
  Json files = Json::array();
  for (const auto& file : written.files) files.push_back(file.string());
  return {{"files", files},
          {"bytes", written.file_bytes()},
          {"tensor_bytes", tensor_bytes},
          {"tensors", types},
          {"seconds", seconds}};
}

/// The files' names go to stdout, and the rest to stderr.
inline void print_summary(const Json& summary) {
  std::cerr << "wrote " << format_size(summary["bytes"].get<std::uint64_t>()) << " in " << std::fixed
            << std::setprecision(1) << summary["seconds"].get<double>() << " s; tensors:";
  for (const auto& type : summary["tensors"].items()) std::cerr << "  " << type.value() << ' ' << type.key();
  std::cerr << '\n';
  for (const Json& file : summary["files"]) std::cout << file.get<std::string>() << '\n';
}

}  // namespace ntx::tool
