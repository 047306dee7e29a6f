// The arguments of a call.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "ntx/text/jinja/value.hpp"

namespace ntx::detail::jinja {

struct Variable {
  std::string_view name;
  Value value;
};

struct Call {
  std::string_view name;  ///< Of the function, method, filter or test.
  Vector<Value> positional;
  Vector<Variable> named;

  /// The argument for each parameter, or null. Any other argument is refused.
  template <class... Names>
  std::array<const Value*, sizeof...(Names)> match(Names... names) const {
    const std::array<std::string_view, sizeof...(Names)> parameters{names...};
    std::array<const Value*, sizeof...(Names)> arguments{};
    match_into(parameters, arguments);
    return arguments;
  }

  void match_into(std::span<const std::string_view> parameters, std::span<const Value*> arguments) const {
    if (positional.size() > parameters.size()) fail({"'", name, "' is not supported with that many arguments"});
    for (std::size_t at = 0; at < positional.size(); ++at) arguments[at] = &positional[at];
    for (const Variable& argument : named) {
      Meter::charge(parameters.size() / 4);
      std::size_t at = 0;
      while (at < parameters.size() && parameters[at] != argument.name) ++at;
      if (at == parameters.size()) fail({"'", name, "' is not supported with the argument '", argument.name, "'"});
      if (arguments[at] != nullptr) fail({"'", name, "' gets the argument '", argument.name, "' twice"});
      arguments[at] = &argument.value;
    }
  }

  const Value& required(const Value* argument) const {
    if (argument == nullptr) fail({"'", name, "' needs more arguments"});
    return *argument;
  }

  /// For a call that takes one argument.
  const Value& only(const char* parameter) const { return required(match(parameter)[0]); }

  const Text& text(const Value* argument) const { return text_for(name, required(argument)); }
};

inline bool is_given(const Value* argument) { return argument != nullptr && !argument->is<None>(); }
inline bool is_set(const Value* argument) { return argument != nullptr && is_true(*argument); }

}  // namespace ntx::detail::jinja
