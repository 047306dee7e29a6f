#include "shortlisting.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "ntx/core/bytes.hpp"

namespace ntx::detail::cpu {

void shortlist(const InstructionSet& set, ThreadPool& pool, const Shortlisting& op) {
  float squares = 0;
  for (std::uint32_t column = 0; column < op.width(); ++column) squares += op.value(column) * op.value(column);
  const float unit = BitPlanes::levels_a_unit(squares, op.width());
  std::array<BitPlanes, Signs::most_width / ColumnBits::columns> rounded{};
  for (std::uint32_t column = 0; column < op.width(); ++column) {
    const std::uint32_t level = BitPlanes::level_of(op.value(column) * unit);
    for (std::uint32_t plane = 0; plane < BitPlanes::count; ++plane) {
      ColumnBits& bits = rounded[column / ColumnBits::columns].planes[plane];
      bits.words[column % ColumnBits::columns / 32] |= (level >> plane) % 2 << column % 32;
    }
  }

  constexpr std::uint32_t groups_a_task = 16;
  pool.for_each(ceil_div(op.signs.groups, groups_a_task), [&](std::size_t task, unsigned /*thread*/) {
    const auto first = static_cast<std::uint32_t>(task * groups_a_task);
    for (std::uint32_t group = first; group < std::min(first + groups_a_task, op.signs.groups); ++group) {
      const SignDistances distances = set.sign_distances(op.signs, rounded.data(), group);
      std::uint32_t nearest = 0;
      for (std::uint32_t member = 1; member < Signs::members && op.signs.row_of(group, member) < op.end; ++member)
        nearest = distances[member] < distances[nearest] ? member : nearest;
      const std::size_t row = op.signs.row_of(group, nearest);
      op.picks[group] = static_cast<Token>(row);
      std::copy_n(op.matrix + row * op.row_bytes, op.row_bytes, op.copies + std::size_t{group} * op.row_bytes);
    }
  });
}

}  // namespace ntx::detail::cpu
