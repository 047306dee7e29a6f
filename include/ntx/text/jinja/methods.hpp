// The methods of strings and mappings.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>

#include "ntx/text/jinja/compare.hpp"
#include "ntx/text/jinja/strings.hpp"

namespace ntx::detail::jinja {

[[noreturn]] inline void refuse_method(const Value& subject, std::string_view name) {
  require_defined(subject);
  fail({"the method '", name, "' of ", subject.kind(), " is not supported"});
}

inline bool has_affix(std::string_view text, const Call& call) {
  const auto fits = [&](const Value& one) {
    const std::string_view affix = call.text(&one).view();
    Meter::charge_bytes(affix.size());
    return call.name == "startswith" ? text.starts_with(affix) : text.ends_with(affix);
  };
  const Value& given = call.only("affix");
  const List* const several = given.list();
  return several != nullptr && several->kind == List::Kind::tuple ? std::ranges::any_of(several->items, fits)
                                                                  : fits(given);
}

inline Value call_string_method(const Value& subject, const Call& call) {
  const Text& text = *subject.text();
  const std::string_view name = call.name;
  if (name == "strip") return stripped(text, Ends::both, call);
  if (name == "lstrip") return stripped(text, Ends::front, call);
  if (name == "rstrip") return stripped(text, Ends::back, call);
  if (name == "startswith" || name == "endswith") return has_affix(text.view(), call);
  if (name == "split") {
    const auto [separator, most] = call.match("sep", "maxsplit");
    const Integer times = most_times(most, call);
    return is_given(separator) ? split_at(text, call.text(separator).view(), times) : split_at_spaces(text, times);
  }
  if (name == "replace") {
    const auto [old, with, most] = call.match("old", "new", "count");
    return replaced(text, call.text(old).view(), call.text(with), most_times(most, call));
  }
  if (name == "find") {
    const std::size_t at = search(text.view(), call.text(&call.only("sub")).view());
    return at == npos ? Integer{-1} : count_value(count_characters(text.view().substr(0, at)));
  }
  if (name == "join") {
    Text result;
    const Vector<Value> items = items_of(name, call.only("iterable"));
    for (const Value& item : items) {
      if (&item != items.data()) result.append(text);
      result.append(call.text(&item));
    }
    return result;
  }
  if (name != "title" && !changes_case(name)) refuse_method(subject, name);
  call.match();
  if (name != "title") return in_case(name, text);
  return in_case(name, text, [](std::string_view before) { return before.empty() || !is_letter(before.back()); });
}

inline Value call_mapping_method(const Value& subject, const Call& call) {
  const Dict& dict = *subject.dict();
  if (call.name == "get") {
    const auto [key, otherwise] = call.match("key", "default");
    const Value* const found = find(dict, call.required(key));
    return found != nullptr ? *found : otherwise != nullptr ? *otherwise : None{};
  }
  if (call.name != "items" && call.name != "keys" && call.name != "values") refuse_method(subject, call.name);
  call.match();
  if (call.name == "items") return List{pairs_of(dict), List::Kind::view};
  List view{{}, List::Kind::view};
  for (const auto& [key, value] : dict.entries) view.items.push_back(call.name == "keys" ? key : value);
  return view;
}

inline Value call_method(const Value& subject, const Call& call) {
  if (subject.text() != nullptr) return call_string_method(subject, call);
  if (subject.dict() != nullptr) return call_mapping_method(subject, call);
  refuse_method(subject, call.name);
}

}  // namespace ntx::detail::jinja
