// A caller's JSON as values.
#pragma once

#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>

#include "ntx/text/jinja/value.hpp"

namespace ntx::detail::jinja {

/// What a value counts for besides its text, in the size of the input from which the limits follow.
inline constexpr std::uint64_t value_weight = 128;

/// The size of `json` as input. Throws a UsageError if a template cannot take it.
inline std::uint64_t checked_size(const nlohmann::ordered_json& json, int depth = 0) {
  constexpr int deepest = most_nesting / 2;
  if (depth > deepest) throw UsageError{concat("a chat template's variables nest more than ", deepest, " levels deep")};
  if (json.is_binary() ||
      (json.is_number_unsigned() && json.get<std::uint64_t>() > std::uint64_t{std::numeric_limits<Integer>::max()})) {
    throw UsageError{"a chat template's variables cannot hold binary data or integers from 2^63"};
  }
  if (json.is_string()) return value_weight + json.get_ref<const std::string&>().size();
  std::uint64_t size = value_weight;
  if (!json.is_structured()) return size;
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    size += (json.is_object() ? entry.key().size() : 0) + checked_size(*entry, depth + 1);
  }
  return size;
}

/// `json` has passed checked_size().
inline Value from_json(const nlohmann::ordered_json& json) {
  if (json.is_string()) return Text{json.get_ref<const std::string&>(), Origin::caller};
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<Integer>();
  if (json.is_number()) return json.get<double>();
  if (json.is_array()) {
    List list;
    for (const nlohmann::ordered_json& item : json) list.items.push_back(from_json(item));
    return list;
  }
  if (!json.is_object()) return None{};
  Dict dict;
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    dict.entries.push_back({Text{entry.key(), Origin::caller}, from_json(*entry)});
  }
  return dict;
}

}  // namespace ntx::detail::jinja
