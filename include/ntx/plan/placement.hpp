// Where an engine puts everything, and what speed follows from that.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "ntx/plan/layout.hpp"
#include "ntx/plan/model_shape.hpp"
#include "ntx/plan/skipped_layers.hpp"
#include "ntx/tier/cost.hpp"

namespace ntx {

/// What fills one kind of memory, in bytes.
struct MemoryUse {
  std::uint64_t budget = 0;
  std::uint64_t weights = 0;
  std::uint64_t kv_cache = 0;
  std::uint64_t scratch = 0;
  std::uint64_t ring = 0;
  std::uint64_t runtime = 0;  ///< An estimate: the CUDA context, the program, the tokenizer and padding.
  std::uint64_t draft = 0;    ///< All that a draft model or an MTP block takes.
  /// The sequences' recurrent states and sliding windows, which unlike the KV cache do not grow with the context.
  std::uint64_t states = 0;
  std::uint64_t checkpoints = 0;  ///< Earlier ones to go back to, and the room in the windows for a batch.

  std::uint64_t total() const { return weights + kv_cache + states + checkpoints + scratch + ring + runtime + draft; }
};

struct Placement {
  ModelShape model;  ///< Without the layers that are skipped.
  SkippedLayers skipped;
  std::vector<std::filesystem::path> files;
  /// Of the keys and a sample of every tensor: the same after a rename, but not for a fine-tune. 0 in a preview.
  std::uint64_t fingerprint = 0;
  std::string device;
  tier::Tier nearest = tier::Tier::vram;  ///< What the device computes on.
  std::uint32_t context = 0;
  std::uint32_t batch = 0;
  CacheType cache_type = CacheType::f16;
  MemoryUse vram;
  MemoryUse ram;
  tier::Bytes bytes;                  ///< All the weights, at their size in the file.
  tier::Bytes pass_bytes;             ///< What the plan covers: the matrices, or in a mixture the experts.
  std::uint64_t resident_bytes = 0;   ///< A mixture's other matrices, as far as they fit where the device computes.
  tier::Bytes streamed_bytes;         ///< The rest of those.
  std::vector<tier::Tensor> tensors;  ///< What the tier policy was given and returned, and the draft layers.
  tier::Budget budget;
  tier::Speeds speeds;
  tier::Plan plan;
  double drives_at_work = 1;                ///< On average, if the shards lie on several.
  std::optional<double> fixed_cpu_share;    ///< Overrides the plan's shares.
  std::uint32_t tree_rows = 1;              ///< One more than the draft tokens that a pass verifies at most.
  std::vector<std::uint32_t> draft_layers;  ///< Those that draft for the model itself, ascending.
  /// How many states or windows MemoryUse::states and checkpoints have room for. 0 if the model has neither.
  std::uint32_t sequences = 0;
  std::uint32_t checkpoints = 0;
  std::uint64_t table_bytes = 0;  ///< An n-gram table, which stays on disk and is not among `bytes`.
  bool mtp = false;               ///< An MTP block drafts. MemoryUse::draft is what it takes.
  std::uint32_t launches = 0;     ///< Internal: a GPU's, for a token.
  detail::Capacity capacity;      ///< Internal.
  detail::WeightLayout layout;    ///< Internal.

  /// The part of the RAM tier that the CPU multiplies at the GPU's side, in a pass of that many rows.
  double cpu_share(std::uint32_t rows) const {
    if (nearest != tier::Tier::vram || pass_bytes.ram + streamed_bytes.ram == 0) return 0;
    if (fixed_cpu_share) return *fixed_cpu_share;
    return rows <= tier::Plan::most_shared_rows ? plan.cpu_shares.at(std::bit_width(std::max(rows, 1U) - 1)) : 0;
  }
};

/// The time that a pass of so many rows takes to move its weights, at those speeds.
inline tier::PassTime pass_time(const Placement& placement, tier::Speeds speeds, std::uint32_t rows,
                                tier::Routers routers = tier::Routers::typical) {
  speeds.disk *= placement.drives_at_work;
  const tier::PassTime planned = tier::PassCost{placement.plan, placement.tensors,        placement.nearest,
                                                speeds,         placement.resident_bytes, placement.launches,
                                                routers}
                                     .time(placement.cpu_share(rows), rows);
  const tier::Bytes& streamed = placement.streamed_bytes;
  if (streamed.total() == 0) return planned;
  // They take the same channels as the experts, so the times add up.
  const std::array<tier::Tensor, 2> tiers{
      {{.rows = 1, .row_bytes = streamed.ram}, {.rows = 1, .row_bytes = streamed.disk}}};
  const tier::Plan plan{{{0, 0, 1, tier::Tier::ram}, {1, 0, 1, tier::Tier::disk}}};
  const tier::PassTime more =
      tier::PassCost{plan, tiers, placement.nearest, speeds}.time(placement.cpu_share(rows), rows);
  return {planned.seconds + more.seconds, (planned.seconds > more.seconds ? planned : more).bottleneck};
}

/// The time for one token of decoding, in a short context and with typical routers.
inline tier::PassTime predict(const Placement& placement) { return pass_time(placement, placement.speeds, 1); }

}  // namespace ntx
