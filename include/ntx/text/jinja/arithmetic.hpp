// The operators + - * / // and %.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <string_view>
#include <utility>

#include "ntx/text/jinja/value.hpp"

namespace ntx::detail::jinja {

[[noreturn]] inline void too_large() { fail({"integers of more than 64 bits are not supported"}); }

inline Integer on_integers(std::string_view sign, Integer left, Integer right) {
  if (sign == "//" || sign == "%") {
    if (right == 0) fail({"divides by zero"});
    if (right == -1 && left == std::numeric_limits<Integer>::min()) too_large();
    // Python rounds down, and C++ towards zero.
    const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
    return sign == "%" ? left % right + (rounded_up ? right : 0) : left / right - (rounded_up ? 1 : 0);
  }
  Integer result = 0;
  const bool overflows = sign == "+"   ? __builtin_add_overflow(left, right, &result)
                         : sign == "-" ? __builtin_sub_overflow(left, right, &result)
                                       : __builtin_mul_overflow(left, right, &result);
  if (overflows) too_large();
  return result;
}

inline double on_floats(std::string_view sign, double left, double right) {
  if (sign == "//" || sign == "%") fail({"'", sign, "' is not supported for floats"});
  if (sign == "/" && right == 0) fail({"divides by zero"});
  return sign == "+" ? left + right : sign == "-" ? left - right : sign == "*" ? left * right : left / right;
}

inline Text joined(const Text& left, const Text& right) {
  Text text;
  text.reserve(left.size() + right.size());
  text.append(left);
  text.append(right);
  return text;
}

inline Text repeated(const Text& once, Integer times) {
  Text text;
  for (; times > 0 && once.size() > 0; --times) {
    Meter::charge(1);
    text.append(once);
  }
  return text;
}

inline Value repeated(const Value& sequence, Integer times) {
  if (const Text* const text = sequence.text()) return repeated(*text, times);
  const List* const once = sequence.list();
  if (once == nullptr || !once->is_plain()) refuse("*", sequence);
  List list{{}, once->kind};
  for (; times > 0 && !once->items.empty(); --times) {
    for (const Value& item : once->items) list.items.push_back(item);
  }
  return list;
}

inline Value calculate(std::string_view sign, const Value& left, const Value& right) {
  if (sign == "+" && left.text() != nullptr && right.text() != nullptr) return joined(*left.text(), *right.text());
  if (const auto first = left.integer(), second = right.integer(); first && second && sign != "/") {
    return on_integers(sign, *first, *second);
  }
  if (const auto first = left.number(), second = right.number(); first && second) {
    return on_floats(sign, static_cast<double>(*first), static_cast<double>(*second));
  }
  if (sign == "%" && left.text() != nullptr) fail({"formatting a string with '%' is not supported"});
  require_defined(left);
  require_defined(right);
  if (sign == "*") {
    return left.integer() ? repeated(right, integer_for(sign, left)) : repeated(left, integer_for(sign, right));
  }
  const List* const first = left.list();
  const List* const second = right.list();
  if (sign != "+" || first == nullptr || second == nullptr || !first->is_plain() || first->kind != second->kind) {
    fail({"'", sign, "' cannot take ", left.kind(), " and ", right.kind()});
  }
  List list = *first;
  for (const Value& item : second->items) list.items.push_back(item);
  return list;
}

}  // namespace ntx::detail::jinja
