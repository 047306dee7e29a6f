// The value of a flag such as --vram.
#include "ntx/core/bytes.hpp"
#include "target.hpp"

namespace ntx::fuzz {

std::vector<std::string> seeds() { return {"24G", "1.5GiB", "512 mb", "4096"}; }

void try_input(std::string_view input) {
  const std::uint64_t bytes = parse_size(input);
  require(bytes < std::uint64_t{1} << 62, "sizes can be added");
  if (bytes > std::uint64_t{1} << 61) return;  // Rounded for printing, it may pass the limit.
  const auto again = static_cast<double>(parse_size(format_size(bytes)));
  require(std::abs(again - static_cast<double>(bytes)) <= 0.01 * again, "a printed size reads back");
}

}  // namespace ntx::fuzz
