// Python's operations on strings, which methods and filters share. Each byte keeps its origin.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>

#include "ntx/text/jinja/call.hpp"

namespace ntx::detail::jinja {

enum class Ends { front, back, both };

/// Takes white space off, or the characters that the call names.
inline Text stripped(const Text& text, Ends ends, const Call& call) {
  const auto [characters] = call.match("chars");
  const Text* const listed = is_given(characters) ? &call.text(characters) : nullptr;
  const auto unwanted = [&](std::string_view character) {
    Meter::charge(1);
    return listed != nullptr ? search(listed->view(), character) != npos : is_space(character);
  };
  std::string_view rest = text.view();
  if (ends != Ends::back) rest = strip_front(rest, unwanted);
  if (ends != Ends::front) rest = strip_back(rest, unwanted);
  return text.part(rest);
}

/// How often to split or replace.
inline Integer most_times(const Value* argument, const Call& call) {
  const Integer times = is_given(argument) ? integer_for(call.name, *argument) : -1;
  return times < 0 ? std::numeric_limits<Integer>::max() : times;
}

inline List split_at_spaces(const Text& text, Integer times) {
  Meter::charge_bytes(8 * text.size());
  const auto is_word = [](std::string_view character) { return !is_space(character); };
  List parts;
  for (std::string_view rest = strip_front(text.view(), is_space); !rest.empty(); --times) {
    const std::size_t size = times == 0 ? rest.size() : rest.size() - strip_front(rest, is_word).size();
    parts.items.emplace_back(text.part(rest.substr(0, size)));
    rest = strip_front(rest.substr(size), is_space);
  }
  return parts;
}

inline List split_at(const Text& text, std::string_view separator, Integer times) {
  if (separator.empty()) fail({"'split' cannot take an empty separator"});
  List parts;
  for (std::size_t from = 0;; --times) {
    const std::size_t at = times == 0 ? npos : search(text.view(), separator, from);
    parts.items.emplace_back(text.part(text.view().substr(from, at - from)));
    if (at == npos) return parts;
    from = at + separator.size();
  }
}

inline Text replaced(const Text& text, std::string_view old, const Text& with, Integer times) {
  Text result;
  std::size_t written = 0;
  for (std::size_t from = 0; times > 0; --times) {
    Meter::charge(1);
    const std::size_t at = search(text.view(), old, from);
    if (at == npos) break;
    result.append(text, written, at - written);
    result.append(with);
    from = written = at + old.size();
    if (from == text.size()) break;
    // The empty string is found between all characters.
    if (old.empty()) from += front_character(text.view().substr(from)).size();
  }
  result.append(text, written);
  return result;
}

inline bool is_letter(char byte) { return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z'); }

/// `is_upper(before)` gives a letter's case from the text before it.
inline Text in_case(std::string_view user, Text text, bool (*is_upper)(std::string_view before)) {
  Meter::charge_bytes(4 * text.size());
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char byte = text.view()[at];
    if ((byte & 0x80) != 0) fail({"'", user, "' is not supported beyond ASCII"});
    if (is_letter(byte))
      text.set(at, static_cast<char>(is_upper(text.view().substr(0, at)) ? byte & ~0x20 : byte | 0x20));
  }
  return text;
}

inline bool changes_case(std::string_view name) { return name == "upper" || name == "lower" || name == "capitalize"; }

/// `name` is one that changes_case().
inline Text in_case(std::string_view name, const Text& text) {
  if (name == "upper") return in_case(name, text, [](std::string_view) { return true; });
  if (name == "lower") return in_case(name, text, [](std::string_view) { return false; });
  return in_case(name, text, [](std::string_view before) { return before.empty(); });
}

}  // namespace ntx::detail::jinja
