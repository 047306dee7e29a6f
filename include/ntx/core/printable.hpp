#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace ntx::detail {

inline constexpr std::size_t longest_printable = 100;

/// A name from a file, cut short and with control characters masked, so that it is safe to print.
inline std::string printable(std::string_view name) {
  std::string text{name.substr(0, longest_printable)};
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return name.size() > longest_printable ? text + "..." : text;
}

}  // namespace ntx::detail
