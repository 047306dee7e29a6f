// A format's block layout, as a run-time value.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ntx/quant/formats.hpp"

namespace ntx::quant {

struct Layout {
  std::uint32_t id = 0;
  std::string_view name;
  std::uint32_t block_values = 1;
  std::uint32_t block_bytes = 0;

  /// The size of `values` numbers, which must be whole blocks.
  constexpr std::uint64_t bytes(std::uint64_t values) const { return values / block_values * block_bytes; }
};

template <Format F>
inline constexpr Layout layout_of{F::id, F::name, F::block_values, sizeof(typename F::Block)};

/// The layouts of a set's formats.
template <FormatSet S>
std::vector<Layout> layouts_of() {
  std::vector<Layout> layouts;
  S::for_each([&]<Format F>(F) { layouts.push_back(layout_of<F>); });
  return layouts;
}

}  // namespace ntx::quant
