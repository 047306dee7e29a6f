// What each fuzz target defines, and its helpers.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

namespace ntx::fuzz {

/// Valid inputs to start from.
std::vector<std::string> seeds();

/// May throw an ntx::Error. Any other exception is a finding.
void try_input(std::string_view input);

inline void require(bool holds, const char* property) {
  if (holds) return;
  std::cerr << "does not hold: " << property << '\n';
  std::abort();
}

/// Takes what comes before `separator` off the input, or all of it.
inline std::string_view take_part(std::string_view& input, char separator) {
  const std::string_view part = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

/// Writes a file into a folder that belongs to this process.
std::filesystem::path write_file(std::string_view name, std::string_view content);

}  // namespace ntx::fuzz
