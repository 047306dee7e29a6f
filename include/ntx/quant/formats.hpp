// The Quant policy: a compile-time set of formats.
#pragma once

#include <type_traits>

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

}  // namespace quant

namespace detail {

/// The first that is neither a set nor a format, or else F32. Asked whether that is a Format, a compiler names what is
/// missing, which it does not for a disjunction or a fold.
template <class... Members>
struct FirstMisfit : std::type_identity<quant::F32> {};

template <class First, class... Rest>
struct FirstMisfit<First, Rest...> : std::conditional_t<quant::FormatSet<First> || quant::Format<First>,
                                                        FirstMisfit<Rest...>, std::type_identity<First>> {};

}  // namespace detail

namespace quant {

/// A set of formats. A member may be a set itself, as in `Formats<All, Mine>`.
template <class... Members>
  requires Format<typename detail::FirstMisfit<Members...>::type>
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
concept Quant = Format<typename detail::FirstMisfit<Q>::type>;

}  // namespace quant

namespace detail {

/// The formats that a Quant stands for.
template <class Q>
struct FileFormats : quant::Formats<quant::F32, Q> {};

template <quant::FormatSet Q>
struct FileFormats<Q> : quant::Formats<Q> {};

}  // namespace detail
}  // namespace ntx
