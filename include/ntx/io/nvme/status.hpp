// A command's status, in words.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "ntx/core/error.hpp"

namespace ntx::detail::nvme {

inline std::string describe_status(std::uint16_t status) {
  using Meaning = std::pair<std::uint16_t, const char*>;
  constexpr auto meanings = std::to_array<Meaning>({
      {0x001, "the drive does not know the command"},
      {0x002, "the command has an invalid field"},
      {0x003, "the command's id is in use"},
      {0x004, "the transfer of the data failed"},
      {0x005, "the drive is losing power"},
      {0x006, "the drive had an internal error"},
      {0x007, "the command was aborted"},
      {0x008, "the command's queue was deleted"},
      {0x00b, "the drive has no such namespace"},
      {0x00c, "the commands came in a wrong order"},
      {0x013, "a buffer's address is misaligned"},
      {0x015, "the drive denies access"},
      {0x01d, "the drive is being sanitised"},
      {0x080, "the sector lies beyond the namespace"},
      {0x082, "the namespace is not ready"},
      {0x083, "another host has reserved the namespace"},
      {0x084, "the namespace is being formatted"},
      {0x100, "the completion queue is invalid"},
      {0x101, "the queue's id is invalid"},
      {0x102, "the queue's size is invalid"},
      {0x281, "unrecovered read error: the medium is damaged"},
      {0x282, "the data failed the drive's guard check"},
      {0x283, "the data failed the drive's application tag check"},
      {0x284, "the data failed the drive's reference tag check"},
      {0x286, "the drive denies access; it may be locked"},
      {0x287, "the sector was never written"},
  });
  constexpr std::array kinds{"a general error", "an error of that command", "an error of the medium",
                             "an error of the path"};
  const auto* const found = std::ranges::find(meanings, status, &Meaning::first);
  const std::size_t type = status >> 8;
  const char* const words = found != meanings.end() ? found->second
                            : type < kinds.size()   ? kinds[type]
                                                    : "an error of the maker's own";
  return concat(words, " (NVMe status 0x", std::hex, status, ")");
}

}  // namespace ntx::detail::nvme
