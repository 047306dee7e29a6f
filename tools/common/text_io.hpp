// Text that tools read and write as they go.
#pragma once

#include <cerrno>
#include <filesystem>
#include <iostream>
#include <string>
#include <string_view>

#include "common/tool.hpp"

namespace ntx::tool {

/// Without the line break that editors add, since a model should continue that line rather than start another.
inline std::string read_prompt(const std::filesystem::path& file) {
  std::string content = read_text(file);
  if (content.ends_with('\n')) content.resize(content.size() - (content.ends_with("\r\n") ? 2 : 1));
  return content;
}

inline void print_now(std::string_view text) {
  if (!(std::cout << text << std::flush)) throw IoError{"cannot write the output: " + detail::errno_text(errno)};
}

/// Invalid UTF-8 becomes U+FFFD.
inline std::string to_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace ntx::tool
