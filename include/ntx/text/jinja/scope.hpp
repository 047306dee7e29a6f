// The variables that a part of a template sees.
#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "ntx/text/jinja/call.hpp"
#include "ntx/text/jinja/syntax.hpp"

namespace ntx::detail::jinja {

struct Loop;

/// Each turn of a loop, each call of a macro and each block has one; an `if` does not.
class Scope {
 public:
  Scope() = default;
  /// `outer` outlives it.
  explicit Scope(const Scope* outer, Loop* loop = nullptr)
      : outer_{outer}, loop_{loop != nullptr ? loop : outer->loop_} {}

  /// The innermost one, or null.
  Loop* loop() const { return loop_; }

  Value get(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
      if (const std::size_t at = scope->position(name); at != npos) return scope->variables_[at].value;
    }
    return Undefined{name};
  }

  /// `name` outlives it.
  void set(std::string_view name, Value value) {
    if (const std::size_t at = position(name); at != npos) {
      variables_[at].value = std::move(value);
    } else {
      variables_.push_back({name, std::move(value)});
    }
  }

 private:
  std::size_t position(std::string_view name) const {
    Meter::charge(1 + variables_.size() / 8);
    for (std::size_t at = 0; at < variables_.size(); ++at) {
      if (variables_[at].name == name) return at;
    }
    return npos;
  }

  const Scope* outer_ = nullptr;
  Loop* loop_ = nullptr;
  Vector<Variable> variables_;
};

/// A `for` that is under way. Its condition is tested as late as in Jinja, since the body may change what that reads.
struct Loop {
  const Statement& statement;
  const Scope& outer;
  Vector<Value> items;  ///< Those that passed are moved to the front.
  std::size_t tested = 0;
  std::size_t passed = 0;
  std::size_t index = 0;
};

}  // namespace ntx::detail::jinja
