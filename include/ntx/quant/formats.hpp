// The Quant policy: a compile-time set of formats.
#pragma once

#include "ntx/quant/f32.hpp"
#include "ntx/quant/format.hpp"

namespace ntx {
namespace detail {

struct IgnoreFormat {
  template <quant::Format F>
  void operator()(F /*format*/) const {}
};

}  // namespace detail

namespace quant {

/// Calls a visitor with a value of each of its formats.
template <class S>
concept FormatSet = requires { S::for_each(detail::IgnoreFormat{}); };

/// A set of formats. A member may be a set itself, as in `Formats<All, Mine>`.
template <class... Members>
  requires((FormatSet<Members> || Format<Members>) && ...)
struct Formats {
  template <class Visitor>
  static void for_each(Visitor&& visit) {
    (visit_member<Members>(visit), ...);
  }

 private:
  template <class Member, class Visitor>
  static void visit_member(Visitor& visit) {
    if constexpr (FormatSet<Member>) {
      Member::for_each(visit);
    } else {
      visit(Member{});
    }
  }
};

/// A set of formats, or one format, which stands for those that a file of that type holds.
template <class Q>
concept Quant = FormatSet<Q> || Format<Q>;

}  // namespace quant

namespace detail {

/// The formats that a Quant stands for.
template <class Q>
struct FileFormats : quant::Formats<quant::F32, Q> {};

template <quant::FormatSet Q>
struct FileFormats<Q> : quant::Formats<Q> {};

}  // namespace detail
}  // namespace ntx
