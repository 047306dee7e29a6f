// Divides the budgets, asks the tier policy, and checks its answer.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ntx/experts/mixture.hpp"
#include "ntx/model/budgets.hpp"
#include "ntx/model/draft_layers.hpp"
#include "ntx/model/options.hpp"
#include "ntx/model/placement.hpp"
#include "ntx/model/workspace.hpp"

namespace ntx::detail {

/// All that loading needs to know.
struct Blueprint {
  Placement placement;
  WorkspaceLayout workspace;
  RingSizes rings;
  std::vector<tier::Range> ranges;  ///< Of every matrix, an embedding table that is not tied included.
  ExpertBlueprint mixture;          ///< Empty unless the model is one.
};

struct Storage {
  std::uint64_t header_bytes = 0;   ///< Stands for the memory that the metadata and the tokenizer take.
  std::uint32_t drive_changes = 0;  ///< How often a round of the layers goes from one drive to another.
  std::uint64_t backend_bytes = 0;
};

class Planner {
 public:
  static constexpr std::uint64_t program_bytes = mib(12);

  /// A draft model takes its part out of the budgets.
  Planner(const Description& model, const Storage& storage, const DeviceInfo& device, const DeviceInfo& cpu,
          const Options& options, const Budgets& budgets, std::uint32_t batch, const Budgets& draft = {})
      : model_{model},
        gpu_{device.own_memory},
        budgets_{budgets},
        drive_changes_{storage.drive_changes},
        context_{context_of(options, model.shape)},
        batch_{std::min(batch, context_)},
        tree_rows_{std::min(most_tree_rows(options.speculation, gpu_), batch_)},
        workspace_{model,
                   device,
                   cpu,
                   {context_, batch_, shared_rows(options), std::clamp(options.logit_rows, tree_rows_, batch_),
                    gpu_ ? tree_rows_ : 1, options.cache_type}} {
    if (options.cache_type == CacheType::q8_0 && model.shape.head_size % Operand::group != 0) {
      throw UsageError{
          concat("a Q8_0 KV cache needs heads of a multiple of 32, and this model's are ", model.shape.head_size)};
    }
    placement_ = {.model = model.shape, .device = device.name, .nearest = gpu_ ? tier::Tier::vram : tier::Tier::ram};
    placement_.context = context_;
    placement_.batch = batch_;
    placement_.tree_rows = tree_rows_;
    placement_.cache_type = options.cache_type;
    placement_.fixed_cpu_share = options.cpu_share;
    std::uint64_t widest_row = 0;
    for (MatrixId id = 0; id < model.used_matrices(); ++id) {
      const gguf::TensorInfo& tensor = model.matrices[id].tensor;
      const auto layer =
          std::ranges::partition_point(model.layers, [id](const Layer& l) { return l.last_matrix() < id; });
      placement_.tensors.push_back({tensor.name, static_cast<std::uint32_t>(layer - model.layers.begin()),
                                    static_cast<std::uint32_t>(tensor.rows()), tensor.row_bytes()});
      matrix_bytes_ += tensor.bytes();
      widest_row = std::max(widest_row, tensor.row_bytes());
    }
    least_ring_ = std::max(Rings::least_bytes(widest_row), round_down(matrix_bytes_ / most_ring_turns, page_bytes));
    if (model.shape.experts > 0) plan_for_experts();

    MemoryUse& vram = placement_.vram = {.budget = budgets.vram, .draft = draft.vram};
    MemoryUse& ram =
        placement_.ram = {.budget = budgets.ram,
                          .scratch = workspace_.host_bytes + workspace_.partner.operand + workspace_.partner.results,
                          .draft = draft.ram};
    MemoryUse& near = gpu_ ? vram : ram;
    near.weights = workspace_.vector_bytes() + placement_.resident_bytes;
    near.kv_cache = workspace_.kv_cache_bytes();
    near.scratch += workspace_.scratch_bytes;
    // The workspace, the weights, the experts and the ring are each rounded up to a granule.
    if (gpu_)
      vram.runtime = device.context_bytes + (experts_ ? 4 : 3) * device.granule + page_bytes +
                     model.matrices.size() * vram_padding;
    ram.runtime = program_bytes + options.callers_ram + storage.backend_bytes + header_copies * storage.header_bytes +
                  cpu.host_bytes + (gpu_ ? device.host_bytes : 0) + model.matrices.size() * ram_padding +
                  bookkeeping_bytes_a_cell * KvCache::most_listed(context_, batch_) + chunk_list_bytes() +
                  model.mean_changes.size() * sizeof(float) +
                  ExpertPlanner::bookkeeping_bytes_an_expert * model.shape.layers * model.shape.experts;
  }

  std::span<const tier::Tensor> tensors() const { return placement_.tensors; }

  std::uint64_t matrix_bytes() const { return matrix_bytes_; }
  /// What the budgets leave for matrices and rings.
  Budgets spare() const { return {spare_of(placement_.vram), spare_of(placement_.ram)}; }

  /// A larger batch takes a prompt across the link less often, but its scratch displaces weights. It is worth that
  /// while the weights beyond VRAM, and with them the time for a token, grow by no more than a twentieth. Those on disk
  /// may grow by an eighth, since a pass that reads them takes seconds.
  bool gains_by(const Planner& larger) const {
    const auto leaves_most = [](std::uint64_t before, std::uint64_t after) { return after > before / 4 * 3; };
    return gpu_ && beyond_vram() > 0 && larger.beyond_vram() <= beyond_vram() + beyond_vram() / 20 &&
           larger.beyond_ram() <= beyond_ram() + beyond_ram() / 8 && leaves_most(spare().vram, larger.spare().vram) &&
           leaves_most(spare().ram, larger.spare().ram);
  }

  /// Makes budget() leave room for reads, for a policy that puts on disk even what would fit.
  void expect_disk_tier() { expects_disk_ = true; }

  /// A ring takes its part only of a tier that overflows.
  tier::Budget budget() const {
    const Budgets room = spare();
    const auto beside_ring = [&](std::uint64_t bytes) {
      return left_after(bytes, ring_within(std::max(bytes / 8, std::min(bytes, small_ring))));
    };
    const std::uint64_t vram = room.vram >= matrix_bytes_ ? room.vram : beside_ring(room.vram);
    const std::uint64_t most_ram = held_by(left_after(room.ram, least_ring_));
    // A policy fills VRAM to within a row, which is less than the least ring.
    const bool fits = left_after(matrix_bytes_, vram) + (vram > 0 ? least_ring_ : 0) <= most_ram;
    if (fits && !expects_disk_) return {vram, most_ram, placement_.nearest};
    const std::uint64_t ram = held_by(beside_ring(room.ram));
    return {vram, ram - std::min(read_ahead(left_after(matrix_bytes_, vram + ram)), ram / 4 * 3), placement_.nearest};
  }

  template <tier::TierPolicy Policy>
  tier::Plan ask(const Policy& policy, const tier::Speeds& speeds) {
    placement_.draft_layers = choose_draft_layers(model_.draft_order, tensors(), budget());
    return plan_around(placement_.draft_layers, policy, tensors(), budget(), speeds);
  }

  /// Throws a BudgetError, with the sizes that this plan needs, unless it fits.
  Blueprint adopt(tier::Plan plan) && {
    placement_.budget = budget();
    placement_.plan = canonical_plan(std::move(plan), tensors());
    const tier::Bytes bytes = placement_.pass_bytes = tier::count_bytes(placement_.plan, tensors());
    placement_.bytes = experts_ ? expert_file_bytes(model_, placement_.plan) : bytes;
    if (!gpu_ && bytes.vram > 0) throw UsageError{"the tier policy's plan uses VRAM, and the CPU device has none"};
    const bool copies = gpu_ && bytes.vram < bytes.total();
    if (experts_) placement_.ram.runtime += experts_->ram_padding(placement_.plan);
    fill(placement_.vram, tier::Tier::vram, vram_padding, copies);
    fill(placement_.ram, tier::Tier::ram, ram_padding, true);
    refuse_overflow();
    if (drive_changes_ > 0 && bytes.disk > 0) widen_staging(bytes.disk);

    std::vector<tier::Range> ranges = experts_ ? std::move(resident_ranges_) : placement_.plan.ranges;
    if (model_.embedding != model_.output) ranges.push_back(place_embedding());
    for (const Weight& vector : model_.vectors) placement_.bytes[placement_.nearest] += vector.tensor.bytes();
    if (model_.rope_divisors) placement_.bytes[placement_.nearest] += model_.rope_divisors->tensor.bytes();
    ExpertBlueprint mixture = experts_ ? place_experts(*experts_) : ExpertBlueprint{};
    const RingSizes rings{placement_.ram.ring, placement_.vram.ring - mixture.device_ring};
    return {std::move(placement_), std::move(workspace_), rings, std::move(ranges), std::move(mixture)};
  }

 private:
  // What a range can take beyond its bytes: alignment, or the pages that enclose it in a mapping.
  static constexpr std::uint64_t vram_padding = segment_alignment;
  static constexpr std::uint64_t ram_padding = 2 * page_bytes;
  static constexpr std::uint64_t header_copies = 6;
  static constexpr std::uint64_t bookkeeping_bytes_a_cell = 12;
  // A few milliseconds of the fastest link, and a deep queue for a drive. More would only displace weights.
  static constexpr std::uint64_t usual_ring = mib(128);
  // Below this, chunks are so small that their overhead costs far more than the weights that the ring displaces.
  static constexpr std::uint64_t small_ring = mib(16);
  // A pass goes round a ring no more often than this, which bounds the lists of chunks.
  static constexpr std::uint64_t most_ring_turns = 1024;
  // About what Ring::depth chunks of a large model come to.
  static constexpr std::uint64_t largest_read_ahead = gib(4);

  static std::uint64_t spare_of(const MemoryUse& memory) { return left_after(memory.budget, memory.total()); }

  /// The matrices stay resident, and the policy places the experts instead. The rings have room for at least one
  /// expert, and for a token's if they can.
  void plan_for_experts() {
    experts_.emplace(model_);
    resident_ranges_ = tier::place_all(placement_.tensors, placement_.nearest).ranges;
    placement_.resident_bytes = std::exchange(matrix_bytes_, 0);
    placement_.tensors = experts_->tensors();
    for (const tier::Tensor& tensor : placement_.tensors) matrix_bytes_ += tensor.bytes();
    least_ring_ = std::max(least_ring_, experts_->largest_slot());
    largest_ring_ = std::max(largest_ring_, std::max(model_.shape.experts_used, 2U) * experts_->largest_slot());
  }

  ExpertBlueprint place_experts(const ExpertPlanner& experts) {
    ExpertBlueprint mixture{experts_of(model_), experts.homes(placement_.plan), placement_.vram.ring};
    placement_.ram.weights += experts.add_copies(mixture.homes, spare_of(placement_.ram));
    placement_.bytes[placement_.nearest] += placement_.resident_bytes;
    return mixture;
  }

  std::uint64_t held_by(std::uint64_t ram) const { return experts_ ? experts_->held_by(ram) : ram; }

  std::uint64_t beyond_vram() const { return left_after(matrix_bytes_, budget().vram); }
  std::uint64_t beyond_ram() const { return left_after(beyond_vram(), budget().ram); }

  /// A chunk is a sixteenth of a ring or more, and is in three lists that may have room to spare.
  std::uint64_t chunk_list_bytes() const {
    return std::min(matrix_bytes_ / Rings::least_chunk, 16 * most_ring_turns) * 5 * sizeof(Segment);
  }

  std::uint64_t ring_within(std::uint64_t room) const {
    return std::max(least_ring_, round_down(std::min({room, matrix_bytes_ / 4, largest_ring_}), page_bytes));
  }

  /// Shards hold consecutive layers, so a drive can work during another's turn only into RAM set aside for that. Each
  /// byte of it adds one to the disk tier, and hides one at every change of drive, until two drives are always at work.
  std::uint64_t read_ahead(std::uint64_t shortfall) const {
    return drive_changes_ > 0 ? std::min(shortfall / (2 * drive_changes_ - 1), largest_read_ahead) : 0;
  }

  void widen_staging(std::uint64_t disk_bytes) {
    MemoryUse& ram = placement_.ram;
    ram.ring += round_down(std::min({spare_of(ram), disk_bytes / drive_changes_ / 2, largest_read_ahead}), page_bytes);
    const std::uint64_t unhidden = std::max(left_after(disk_bytes, drive_changes_ * ram.ring), ceil_div(disk_bytes, 2));
    placement_.drives_at_work = static_cast<double>(disk_bytes) / static_cast<double>(unhidden);
  }

  std::uint32_t shared_rows(const Options& options) const {
    if (!gpu_ || options.cpu_share == 0.0) return 0;
    return options.cpu_share ? batch_ : std::min(batch_, tier::Plan::most_shared_rows);
  }

  void fill(MemoryUse& memory, tier::Tier tier, std::uint64_t padding, bool has_ring) {
    const auto ranges = std::ranges::count(placement_.plan.ranges, tier, &tier::Range::tier);
    memory.runtime += left_after(ranges + 1, model_.matrices.size() + 1) * padding;
    memory.weights += placement_.pass_bytes[tier];
    if (has_ring) memory.ring = ring_within(spare_of(memory));
  }

  /// A token needs one row of it, so it takes only RAM that no matrix wants.
  tier::Range place_embedding() {
    const gguf::TensorInfo& table = model_.matrices[model_.embedding].tensor;
    const tier::Tier tier =
        table.bytes() + ram_padding <= spare_of(placement_.ram) ? tier::Tier::ram : tier::Tier::disk;
    if (tier == tier::Tier::ram) placement_.ram.weights += table.bytes();
    placement_.bytes[tier] += table.bytes();
    return {model_.embedding, 0, static_cast<std::uint32_t>(table.rows()), tier};
  }

  void refuse_overflow() const {
    const auto needed = [&](const MemoryUse& memory) { return memory.total() - left_after(memory.ring, least_ring_); };
    std::string message;
    const auto check = [&](const MemoryUse& memory, const char* name, const char* flag, bool all_free) {
      if (needed(memory) <= memory.budget) return;
      const std::uint64_t needed_mib = ceil_div(needed(memory), mib(1));
      message += message.empty() ? "" : "; ";
      message += all_free ? concat("only ", format_size(memory.budget), " of ", name,
                                   " is free, and it takes at least ", needed_mib, " MiB")
                          : concat("the ", name, " budget of ", format_size(memory.budget),
                                   " is too small: it takes at least ", flag, " ", needed_mib, "M");
      message += concat(" (weights ", format_size(memory.weights), ", KV cache ", format_size(memory.kv_cache),
                        ", scratch ", format_size(memory.scratch), ", runtime ", format_size(memory.runtime),
                        memory.draft > 0 ? ", draft " + format_size(memory.draft) : "", ")");
    };
    check(placement_.vram, "VRAM", "--vram", budgets_.all_free_vram);
    check(placement_.ram, "RAM", "--ram", budgets_.all_free_ram);
    if (message.empty()) return;
    throw BudgetError{message + ". A smaller context or batch needs less", needed(placement_.vram),
                      needed(placement_.ram)};
  }

  const Description& model_;
  bool gpu_;
  Budgets budgets_;
  std::uint32_t drive_changes_;
  std::uint32_t context_;
  std::uint32_t batch_;
  std::uint32_t tree_rows_;
  WorkspaceLayout workspace_;
  Placement placement_;
  std::uint64_t matrix_bytes_ = 0;
  std::uint64_t least_ring_ = 0;
  std::uint64_t largest_ring_ = usual_ring;
  bool expects_disk_ = false;
  std::optional<ExpertPlanner> experts_;
  std::vector<tier::Range> resident_ranges_;  // A mixture's matrices.
};

}  // namespace ntx::detail
