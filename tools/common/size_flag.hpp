#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/tool.hpp"
#include "ntx/core/bytes.hpp"

namespace ntx::tool {

/// A flag that takes a size, such as 24G.
inline void add_size(CLI::App& app, const std::string& flag, std::optional<std::uint64_t>& size, const char* help) {
  const auto parse = [flag, &size](const std::string& text) {
    try {
      size = parse_size(text);
    } catch (const UsageError& error) {
      throw UsageError{flag + ": " + error.what()};
    }
  };
  app.add_option_function<std::string>(flag, parse, help)->type_name("SIZE");
}

}  // namespace ntx::tool
