// Jinja's filters, with the `tojson` of transformers.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <compare>
#include <cstddef>
#include <string_view>
#include <utility>

#include "ntx/text/jinja/access.hpp"
#include "ntx/text/jinja/json_writer.hpp"
#include "ntx/text/jinja/predicates.hpp"
#include "ntx/text/jinja/strings.hpp"

namespace ntx::detail::jinja {

inline Value apply_filter(const Value& value, const Call& call);

namespace filters {

/// Follows a path such as 'function.name', as the filters that take an attribute do.
inline Value follow(Value value, const Value& path) {
  if (path.text() == nullptr) return item(value, path);
  for (const Value& part : split_at(*path.text(), ".", most_nesting).items) {
    const std::string_view word = part.text()->view();
    Meter::charge_bytes(word.size());
    Integer index = 0;
    const auto [rest, status] = std::from_chars(word.data(), word.data() + word.size(), index);
    value = item(value, status == std::errc{} && rest == word.data() + word.size() && word[0] != '-' ? index : part);
  }
  return value;
}

/// The call of the filter or test that argument `at` names, with the arguments after it.
inline Call inner_call(const Call& call, std::size_t at) {
  const Text& name = call.text(at < call.positional.size() ? &call.positional[at] : nullptr);
  return {
      name.view(), {call.positional.begin() + static_cast<std::ptrdiff_t>(at) + 1, call.positional.end()}, call.named};
}

/// Also `reject`, `selectattr` and `rejectattr`.
inline Value select(const Value& value, const Call& call) {
  const std::size_t paths = call.name.ends_with("attr") ? 1 : 0;
  if (call.positional.size() < paths) call.required(nullptr);
  const bool has_test = call.positional.size() > paths;
  const Call test = has_test ? inner_call(call, paths) : Call{};
  List kept{{}, List::Kind::generator};
  if (!is_true(value)) return kept;
  for (const Value& one : items_of(call.name, value)) {
    const Value tested = paths > 0 ? follow(one, call.positional[0]) : one;
    if ((has_test ? passes_test(tested, test) : is_true(tested)) == call.name.starts_with("select"))
      kept.items.push_back(one);
  }
  return kept;
}

inline Value map(const Value& value, const Call& call) {
  List mapped{is_true(value) ? items_of(call.name, value) : Vector<Value>{}, List::Kind::generator};
  if (call.positional.empty()) {
    const auto [path, otherwise] = call.match("attribute", "default");
    for (Value& one : mapped.items) {
      one = follow(one, call.required(path));
      if (one.is<Undefined>() && is_given(otherwise)) one = *otherwise;
    }
  } else {
    const Call filter = inner_call(call, 0);
    if (filter.name == "map") fail({"'map' of 'map' is not supported"});  // It would recurse once for each argument.
    for (Value& one : mapped.items) one = apply_filter(one, filter);
  }
  return mapped;
}

inline Value join(const Value& value, const Call& call) {
  const auto [separator, path] = call.match("d", "attribute");
  Text text;
  const Vector<Value> items = items_of(call.name, value);
  for (const Value& one : items) {
    if (&one != items.data() && separator != nullptr) write(*separator, text);
    write(is_given(path) ? follow(one, *path) : one, text);
  }
  return text;
}

inline Value length(const Value& value, const Call& call) {
  call.match();
  if (const Text* const text = value.text()) return count_value(count_characters(text->view()));
  if (const Dict* const dict = value.dict()) return count_value(dict->entries.size());
  if (value.is<Undefined>()) return Integer{0};
  if (value.list() == nullptr || value.list()->kind == List::Kind::generator) refuse(call.name, value);
  return count_value(value.list()->items.size());
}

/// Also `last`.
inline Value first(const Value& value, const Call& call) {
  call.match();
  const Value index = Integer{call.name == "first" ? 0 : -1};
  const bool is_indexed = value.text() != nullptr || (value.list() != nullptr && value.list()->is_indexed());
  return item(is_indexed ? value : List{items_of(call.name, value)}, index);
}

inline Value list(const Value& value, const Call& call) {
  call.match();
  return List{items_of(call.name, value)};
}

inline Value items(const Value& value, const Call& call) {
  call.match();
  if (value.dict() == nullptr && !value.is<Undefined>()) refuse(call.name, value);
  return List{value.dict() != nullptr ? pairs_of(*value.dict()) : Vector<Value>{}, List::Kind::generator};
}

inline Value reverse(const Value& value, const Call& call) {
  call.match();
  if (value.text() != nullptr) return slice(value, None{}, None{}, Integer{-1});
  const bool was_generator = value.list() != nullptr && value.list()->kind == List::Kind::generator;
  List reversed{items_of(call.name, value), was_generator ? List::Kind::list : List::Kind::generator};
  std::ranges::reverse(reversed.items);
  return reversed;
}

inline Value dictsort(const Value& value, const Call& call) {
  const auto [heeds_case] = call.match("case_sensitive");
  if (value.dict() == nullptr) refuse(call.name, value);
  const auto key = [folds = !is_set(heeds_case)](const Value& pair) -> Value {
    const Value& name = pair.list()->items[0];
    return folds && name.text() != nullptr ? in_case("dictsort", *name.text(), [](std::string_view) { return false; })
                                           : name;
  };
  List sorted{pairs_of(*value.dict())};
  std::ranges::stable_sort(sorted.items, [&](const Value& left, const Value& right) {
    return std::is_lt(order(call.name, key(left), key(right)));
  });
  return sorted;
}

inline Value or_default(const Value& value, const Call& call) {
  const auto [otherwise, if_false] = call.match("default_value", "boolean");
  if (!value.is<Undefined>() && (!is_set(if_false) || is_true(value))) return value;
  return otherwise != nullptr ? *otherwise : Text{};
}

inline Value string(const Value& value, const Call& call) {
  call.match();
  return as_string(value);
}

inline Value trim(const Value& value, const Call& call) { return stripped(*as_string(value).text(), Ends::both, call); }

inline Value replace(const Value& value, const Call& call) {
  const auto [old, with, most] = call.match("old", "new", "count");
  return replaced(*as_string(value).text(), as_string(call.required(old)).text()->view(),
                  *as_string(call.required(with)).text(), most_times(most, call));
}

inline Value change_case(const Value& value, const Call& call) {
  call.match();
  if (changes_case(call.name)) return in_case(call.name, *as_string(value).text());
  // The filter `title` has other words than the method.
  return in_case(call.name, *as_string(value).text(), [](std::string_view before) {
    return before.empty() || is_space(back_character(before)) || std::string_view{"-({[<"}.find(before.back()) != npos;
  });
}

inline Value tojson(const Value& value, const Call& call) {
  const auto [only_ascii, indent, separators, sorts_keys] =
      call.match("ensure_ascii", "indent", "separators", "sort_keys");
  JsonWriter writer{.only_ascii = is_set(only_ascii), .sorts_keys = is_set(sorts_keys)};
  if (is_given(indent)) {
    writer.indent = indent->text() != nullptr ? *indent->text() : repeated(Text{" "}, integer_for(call.name, *indent));
    writer.comma = Text{","};
  }
  if (is_given(separators)) {
    const Vector<Value> both = items_of(call.name, *separators);
    if (both.size() != 2) fail({"'tojson' needs two separators"});
    writer.comma = call.text(&both.front());
    writer.colon = call.text(&both.back());
  }
  Text text;
  writer.write(value, text);
  return text;
}

}  // namespace filters

inline Value apply_filter(const Value& value, const Call& call) {
  using Filter = Value (*)(const Value&, const Call&);
  static constexpr auto known = std::to_array<std::pair<std::string_view, Filter>>({
      {"trim", filters::trim},
      {"length", filters::length},
      {"count", filters::length},
      {"tojson", filters::tojson},
      {"string", filters::string},
      {"list", filters::list},
      {"items", filters::items},
      {"join", filters::join},
      {"default", filters::or_default},
      {"d", filters::or_default},
      {"first", filters::first},
      {"last", filters::first},
      {"select", filters::select},
      {"reject", filters::select},
      {"selectattr", filters::select},
      {"rejectattr", filters::select},
      {"map", filters::map},
      {"reverse", filters::reverse},
      {"dictsort", filters::dictsort},
      {"replace", filters::replace},
      {"upper", filters::change_case},
      {"lower", filters::change_case},
      {"capitalize", filters::change_case},
      {"title", filters::change_case},
  });
  Meter::charge(2);
  for (const auto& [name, filter] : known) {
    if (name == call.name) return filter(value, call);
  }
  fail({"the filter '", call.name, "' is not supported"});
}

}  // namespace ntx::detail::jinja
