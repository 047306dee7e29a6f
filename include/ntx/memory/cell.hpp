// A token's place in the KV cache. Sequences share cells, so a cell also stands for the whole text that ends with it.
#pragma once

#include <cstdint>
#include <span>

#include "ntx/memory/row.hpp"

namespace ntx::detail {

using CellId = std::uint32_t;

inline constexpr CellId no_cell = ~0U;

struct Cell {
  Token token = 0;
  std::uint32_t position = 0;
  CellId previous = no_cell;
  std::uint32_t holders = 0;   ///< How many sequences have it. A branch counts as one.
  std::uint32_t releases = 0;  ///< How often it has been freed.
};

/// Refers to a cell until that is freed.
struct CellClaim {
  CellClaim() = default;
  CellClaim(std::span<const Cell> cells, CellId id) : cell{id}, releases{cells[id].releases} {}

  bool holds(std::span<const Cell> cells) const { return cell != no_cell && cells[cell].releases == releases; }
  bool holds(std::span<const Cell> cells, CellId id) const { return cell == id && holds(cells); }

  CellId cell = no_cell;
  std::uint32_t releases = 0;
};

/// A row of a pass.
struct PassRow {
  CellId cell = 0;
  SequenceId sequence = 0;  ///< It is in this sequence, or in a branch of it.
  bool wants_logits = false;
};

}  // namespace ntx::detail
