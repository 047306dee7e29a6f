// The first stage of planning: what the tier policy is to place, and the room that it has for that.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "ntx/plan/canonical_plan.hpp"
#include "ntx/plan/experts.hpp"

namespace ntx::detail {

inline std::uint64_t spare_of(const MemoryUse& memory) { return left_after(memory.budget, memory.total()); }

/// The matrices of a mixture, which ntx places itself.
struct OtherMatrices {
  tier::Plan plan;
  tier::Bytes bytes;
  RingSizes rings;  ///< Zero if they are all resident.

  bool stream() const { return rings.staging > 0; }
};

struct Room {
  WeightGroup group;  ///< A dense model's matrices, or a mixture's experts.
  tier::Tier nearest;
  MemoryUse vram;  ///< All but the group, its rings and the table.
  MemoryUse ram;
  OtherMatrices others;
  std::uint64_t kept_ram = 0;      ///< Stays unplanned, unless that alone would put weights on disk.
  std::uint64_t idle_scratch = 0;  ///< As in Needs.

  Budgets spare() const { return {spare_of(vram), spare_of(ram)}; }
  tier::Budget budget(bool expects_disk = false) const {
    return group.budget({spare().vram, spare().ram - (expects_disk ? kept_ram : 0)}, nearest, expects_disk);
  }
  bool overflows() const {
    return others.stream() || group.bytes() > (nearest == tier::Tier::vram ? budget().vram : budget().ram);
  }

  /// A larger batch takes a prompt across PCIe less often, but its scratch displaces weights. It is worth that while
  /// the weights beyond VRAM, and with them the time for a token, grow by no more than a twentieth. Those on disk may
  /// grow by an eighth, since a pass that reads them takes seconds. Scratch that the expert cache borrows displaces
  /// nothing in decoding, but half of it counts against the room, or a long pass would have no slots to look ahead in.
  bool gains_by(const Room& larger_batch) const {
    const auto leaves_most = [](std::uint64_t before, std::uint64_t after) { return after > before / 4 * 3; };
    return nearest == tier::Tier::vram && beyond_vram() > 0 && !larger_batch.others.stream() &&
           left_after(larger_batch.beyond_vram(), larger_batch.idle_scratch) <= beyond_vram() + beyond_vram() / 20 &&
           larger_batch.beyond_ram() <= beyond_ram() + beyond_ram() / 8 &&
           leaves_most(spare().vram, larger_batch.spare().vram + larger_batch.idle_scratch / 2) &&
           leaves_most(spare().ram, larger_batch.spare().ram);
  }

 private:
  std::uint64_t beyond_vram() const { return left_after(group.bytes(), budget().vram); }
  std::uint64_t beyond_ram() const { return left_after(beyond_vram(), budget().ram); }
};

inline OtherMatrices resident_matrices(const Needs& needs) {
  tier::Plan plan = tier::place_all(needs.matrices, needs.nearest);
  const tier::Bytes bytes = tier::count_bytes(plan, needs.matrices);
  return {std::move(plan), bytes, {}};
}

/// Every token reads all of a mixture's matrices and few of its experts, so the matrices fill each tier first. Routers
/// stay resident, since they are applied out of turn.
inline OtherMatrices place_matrices(const Needs& needs, const WeightGroup& experts) {
  OtherMatrices resident = resident_matrices(needs);
  WeightGroup group{needs.matrices, needs.least_ring};
  std::vector<std::uint32_t> kept;
  for (const BankNeeds& bank : needs.banks) kept.insert(kept.end(), bank.routers.begin(), bank.routers.end());
  if (needs.keeps_output) kept.push_back(static_cast<std::uint32_t>(needs.matrices.size() - 1));
  for (const std::uint32_t matrix : kept) group.tensors[matrix].rows = 0;
  const std::uint64_t near = spare_of(needs.gpu() ? needs.vram : needs.ram);
  const std::uint64_t for_experts = needs.gpu() ? std::min(experts.least_ring, experts.bytes()) : experts.least_ring;
  if (resident.bytes.total() + for_experts <= near || group.bytes() <= group.least_ring) return resident;

  Budgets room{spare_of(needs.vram), spare_of(needs.ram)};
  std::uint64_t& near_room = needs.gpu() ? room.vram : room.ram;
  near_room = left_after(near_room, resident.bytes.total() - group.bytes());
  room = {left_after(room.vram, experts.ring_within(room.vram / 8)),
          left_after(room.ram, experts.ring_within(room.ram / 8))};
  const tier::Budget budget = group.budget(room, needs.nearest, false);
  OtherMatrices streamed{tier::place_all(group.tensors, tier::Tier::vram)};
  tier::spill(streamed.plan, group.tensors, tier::Tier::vram, tier::Tier::ram, budget.vram);
  tier::spill(streamed.plan, group.tensors, tier::Tier::ram, tier::Tier::disk, budget.ram);
  const tier::Bytes placed = tier::count_bytes(streamed.plan, group.tensors);
  // Without a disk tier only loading needs the staging ring, and experts have more use for the RAM.
  const std::uint64_t staging = left_after(room.ram, placed.ram);
  streamed.rings = {group.ring_within(placed.disk > 0 ? staging : std::min(staging, WeightGroup::small_ring)),
                    needs.gpu() ? group.ring_within(left_after(room.vram, placed.vram)) : 0};
  for (const std::uint32_t matrix : kept)
    streamed.plan.ranges.push_back({matrix, 0, needs.matrices[matrix].rows, needs.nearest});
  streamed.plan = canonical_plan(std::move(streamed.plan), needs.matrices);
  streamed.bytes = tier::count_bytes(streamed.plan, needs.matrices);
  return streamed;
}

inline Room room_beside(const Needs& needs, WeightGroup experts, OtherMatrices others) {
  Room room{std::move(experts), needs.nearest, needs.vram, needs.ram, std::move(others)};
  room.vram.weights += room.others.bytes.vram;
  room.ram.weights += room.others.bytes.ram;
  room.vram.ring = room.others.rings.device;
  room.ram.ring = room.others.rings.staging;
  return room;
}

inline Room room_for_experts(const Needs& needs) {
  WeightGroup experts = expert_group(needs);
  OtherMatrices others = place_matrices(needs, experts);
  return room_beside(needs, std::move(experts), std::move(others));
}

inline Room room_for_matrices(const Needs& needs) {
  WeightGroup matrices{.tensors = needs.matrices, .least_ring = needs.least_ring, .drive_changes = needs.drive_changes};
  return {std::move(matrices), needs.nearest, needs.vram, needs.ram, {}};
}

inline Room room_for(const Needs& needs) {
  Room room = needs.banks.empty() ? room_for_matrices(needs) : room_for_experts(needs);
  room.idle_scratch = needs.idle_scratch;
  room.kept_ram = std::min(needs.wanted_ram, room.spare().ram / 32);
  return room;
}

}  // namespace ntx::detail
