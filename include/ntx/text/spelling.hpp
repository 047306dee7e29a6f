// How vocabularies write the bytes of their tokens.
#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ntx::detail {

/// U+2581, which SentencePiece writes for a space.
inline constexpr std::string_view space_mark = "\xE2\x96\x81";

/// Appends `text` with a space for each mark.
inline void append_unmarked(std::string& out, std::string_view text) {
  for (std::size_t mark = 0; (mark = text.find(space_mark)) != std::string_view::npos;) {
    out.append(text.substr(0, mark)).push_back(' ');
    text.remove_prefix(mark + space_mark.size());
  }
  out += text;
}

/// The byte that a token written like `<0x0A>` stands for.
inline std::optional<char> parse_byte_token(std::string_view text) {
  if (text.size() != 6 || !text.starts_with("<0x") || !text.ends_with('>')) return std::nullopt;
  std::uint8_t byte = 0;
  if (std::from_chars(&text[3], &text[5], byte, 16).ptr != &text[5]) return std::nullopt;
  return static_cast<char>(byte);
}

/// Byte-level BPE writes each byte as a visible character: its own if it has one in Latin-1, else the next free one
/// from U+0100. This maps those characters back, and others to -1.
inline constexpr auto byte_of_character = [] {
  std::array<std::int16_t, 0x144> bytes{};
  bytes.fill(-1);
  std::size_t next_free = 0x100;
  for (std::int16_t byte = 0; byte < 0x100; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[visible ? static_cast<std::size_t>(byte) : next_free++] = byte;
  }
  return bytes;
}();

/// Appends the bytes that `text` stands for in byte-level BPE. If it is not written that way, appends nothing and
/// returns false.
inline bool append_unmapped(std::string& out, std::string_view text) {
  const std::size_t old_size = out.size();
  for (std::size_t at = 0; at < text.size(); ++at) {
    std::size_t code = static_cast<unsigned char>(text[at]);
    if (code >= 0x80) {
      const bool two_bytes = code >= 0xC2 && at + 1 < text.size() && (text[at + 1] & 0xC0) == 0x80;
      code = two_bytes ? (code - 0xC0) << 6 | (text[++at] & 0x3FU) : byte_of_character.size();
    }
    if (code >= byte_of_character.size() || byte_of_character[code] < 0) {
      out.resize(old_size);
      return false;
    }
    out += static_cast<char>(byte_of_character[code]);
  }
  return true;
}

}  // namespace ntx::detail
