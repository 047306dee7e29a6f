// The last stage of planning: the policy's answer becomes a Placement, or a refusal that names the budgets needed.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "ntx/plan/ask.hpp"

namespace ntx::detail {

/// Names what a budget lacks, or nothing. `use` is with the least rings.
inline std::string shortfall_text(const MemoryUse& use, bool is_vram, bool all_free) {
  if (use.total() <= use.budget) return {};
  const char* const name = is_vram ? "VRAM" : "RAM";
  const std::uint64_t needed_mib = ceil_div(use.total(), mib(1));
  return concat(all_free ? concat("only ", format_size(use.budget), " of ", name, " is free, and it takes at least ",
                                  needed_mib, " MiB")
                         : concat("the ", name, " budget of ", format_size(use.budget),
                                  " is too small: it takes at least ", is_vram ? "--vram " : "--ram ", needed_mib, "M"),
                " (weights ", format_size(use.weights), ", KV cache ", format_size(use.kv_cache),
                use.states > 0 ? ", states and checkpoints " + format_size(use.states + use.checkpoints) : "",
                ", scratch ", format_size(use.scratch), ", runtime ", format_size(use.runtime),
                use.draft > 0 ? ", draft " + format_size(use.draft) : "", ")");
}

/// Keeps what fills each memory, so that the needs of two loads can be merged.
struct Shortfall : BudgetError {
  Shortfall(const MemoryUse& in_vram, const MemoryUse& in_ram, const Budgets& budgets)
      : BudgetError{text(in_vram, in_ram, budgets), in_vram.total(), in_ram.total()}, vram{in_vram}, ram{in_ram} {}

  MemoryUse vram;
  MemoryUse ram;

 private:
  static std::string text(const MemoryUse& in_vram, const MemoryUse& in_ram, const Budgets& budgets) {
    const std::string first = shortfall_text(in_vram, true, budgets.all_free_vram);
    const std::string second = shortfall_text(in_ram, false, budgets.all_free_ram);
    return concat(first, first.empty() || second.empty() ? "" : "; ", second,
                  ". A smaller context or batch needs less");
  }
};

/// One memory with the policy's weights in it, and the least of their ring.
inline MemoryUse filled(const Needs& needs, const Room& room, const tier::Plan& plan, tier::Tier tier) {
  const bool is_vram = tier == tier::Tier::vram;
  const tier::Bytes bytes = tier::count_bytes(plan, room.group.tensors);
  const std::size_t matrices = needs.matrices.size() + (needs.table ? 1 : 0);
  MemoryUse memory = is_vram ? room.vram : room.ram;
  memory.weights += bytes[tier];
  memory.runtime += left_after(std::ranges::count(plan.ranges, tier, &tier::Range::tier), matrices) *
                    (is_vram ? needs.vram_padding : needs.ram_padding);
  if (!is_vram && !needs.banks.empty()) memory.runtime += expert_ram_padding(needs.banks, plan);
  // Loading needs the staging ring, whatever the passes do.
  if (!is_vram || (needs.gpu() && bytes.vram < bytes.total())) memory.ring += room.group.least_ring;
  return memory;
}

/// Throws a Shortfall unless the plan fits.
inline void check_fit(const Needs& needs, const Room& room, const tier::Plan& plan) {
  const MemoryUse vram = filled(needs, room, plan, tier::Tier::vram);
  const MemoryUse ram = filled(needs, room, plan, tier::Tier::ram);
  if (vram.total() <= vram.budget && ram.total() <= ram.budget) return;
  // A policy that insists on resident experts gets room for them only once the matrices have theirs.
  if (room.others.stream() && tier::count_bytes(plan, room.group.tensors)[needs.nearest] > 0)
    check_fit(needs, room_beside(needs, room.group, resident_matrices(needs)), plan);
  throw Shortfall{vram, ram, needs.budgets};
}

/// Lets the group's ring grow into what is spare. Returns its size.
inline std::uint64_t widen_ring(MemoryUse& memory, const MemoryUse& without_group, const WeightGroup& group) {
  if (memory.ring == without_group.ring) return 0;
  const std::uint64_t ring = group.ring_within(spare_of(memory) + group.least_ring);
  memory.ring = without_group.ring + ring;
  return ring;
}

/// Shards on several drives can be read at once, into a wider staging ring.
inline void read_ahead(Placement& placement, std::uint32_t drive_changes) {
  const std::uint64_t disk = placement.pass_bytes.disk;
  if (drive_changes == 0 || disk == 0) return;
  MemoryUse& ram = placement.ram;
  ram.ring +=
      round_down(std::min({spare_of(ram), disk / drive_changes / 2, WeightGroup::largest_read_ahead}), page_bytes);
  placement.layout.matrix_rings.staging = ram.ring;
  const std::uint64_t unhidden = std::max(left_after(disk, drive_changes * ram.ring), ceil_div(disk, 2));
  placement.drives_at_work = static_cast<double>(disk) / static_cast<double>(unhidden);
}

/// A token needs one row of it, so it takes only RAM that no matrix wants.
inline void place_table(Placement& placement, const Needs& needs, const tier::Tensor& table) {
  const tier::Tier tier =
      table.bytes() + needs.ram_padding <= spare_of(placement.ram) ? tier::Tier::ram : tier::Tier::disk;
  if (tier == tier::Tier::ram) placement.ram.weights += table.bytes();
  placement.bytes[tier] += table.bytes();
  placement.layout.matrices.ranges.push_back({static_cast<std::uint32_t>(needs.matrices.size()), 0, table.rows, tier});
}

/// Checkpoints wait in RAM that no weight needs, if an expert cache in VRAM can use their slots.
inline void place_parked_states(Placement& placement, const Needs& needs) {
  const tier::Bytes& experts = placement.pass_bytes;
  const auto fits = [&](const BankNeeds& bank) { return bank.slot.vram <= needs.state_slot; };
  if (experts.vram == 0 || experts.vram == experts.total() || std::ranges::none_of(needs.banks, fits)) return;
  const std::uint64_t count = std::min<std::uint64_t>(placement.checkpoints - placement.capacity.guess_slots,
                                                      spare_of(placement.ram) / needs.state_slot);
  placement.layout.parked_states = static_cast<std::uint32_t>(count);
  placement.ram.checkpoints += count * needs.state_slot;
}

inline void lay_out_mixture(Placement& placement, const Needs& needs, const OtherMatrices& others) {
  WeightLayout& layout = placement.layout;
  layout.matrices = others.plan;
  layout.matrix_rings = others.rings;
  layout.experts = expert_homes(placement.plan);
  placement.bytes = expert_file_bytes(needs.banks, placement.plan);
  for (const tier::Tier tier : {tier::Tier::vram, tier::Tier::ram, tier::Tier::disk}) {
    placement.bytes[tier] += others.bytes[tier];
    (tier == needs.nearest ? placement.resident_bytes : placement.streamed_bytes[tier]) = others.bytes[tier];
  }
}

/// `placement` comes with what describes the model and the options, and gets the rest.
inline Placement settle(Placement placement, const Needs& needs, const Room& room, Answer answer) {
  placement.nearest = needs.nearest;
  placement.tensors = room.group.tensors;
  placement.budget = answer.budget;
  placement.speeds = answer.speeds;
  placement.draft_layers = std::move(answer.draft_layers);
  placement.plan = canonical_plan(std::move(answer.plan), placement.tensors);
  placement.pass_bytes = tier::count_bytes(placement.plan, placement.tensors);
  if (!needs.gpu() && placement.pass_bytes.vram > 0)
    throw UsageError{"the tier policy's plan uses VRAM, and the CPU device has none"};
  check_fit(needs, room, placement.plan);

  placement.vram = filled(needs, room, placement.plan, tier::Tier::vram);
  placement.ram = filled(needs, room, placement.plan, tier::Tier::ram);
  // What follows takes all that is spare, so what is to stay so is hidden meanwhile.
  const std::uint64_t kept = std::min(room.kept_ram, spare_of(placement.ram));
  placement.ram.budget -= kept;
  const RingSizes rings{widen_ring(placement.ram, room.ram, room.group),
                        widen_ring(placement.vram, room.vram, room.group)};
  if (needs.banks.empty()) {
    placement.bytes = placement.pass_bytes;
    placement.layout = {.matrices = placement.plan, .matrix_rings = rings};
    read_ahead(placement, room.group.drive_changes);
  } else {
    placement.layout.expert_rings = rings;
    lay_out_mixture(placement, needs, room.others);
  }
  placement.bytes[needs.nearest] += needs.vector_bytes;
  if (needs.table) place_table(placement, needs, *needs.table);
  placement.ram.weights += add_expert_copies(needs.banks, placement.layout.experts, spare_of(placement.ram));
  place_parked_states(placement, needs);
  placement.ram.budget += kept;
  return placement;
}

}  // namespace ntx::detail
