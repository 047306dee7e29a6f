// The feed-forward step of a mixture of experts, wherever the experts lie.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "ntx/weights/experts/loan.hpp"
#include "ntx/weights/experts/overlap.hpp"
#include "ntx/weights/experts/wave_runner.hpp"

namespace ntx::detail {

/// What a Mixture must know of a pass.
struct MixturePass {
  std::uint32_t rows = 0;
  double cpu_share = 0;
  bool every_layer = true;
  bool host_is_free = false;  ///< Until the last layer, it has nothing to do but to serve the experts.
  double disk_speed = 0;
  double bytes_worth_overlap = 0;  ///< A pass is sooner done as two micro-batches if each misses more.
  double typical_misses = 0;       ///< Of a row in a layer.
};

/// A pass of a few rows is led by the device, which looks its choices up by itself and exchanges any misses with the
/// host. Other passes are led by the host, in waves. Both give the same bits, unless the CPU has a share.
class Mixture {
 public:
  /// `partner` may be null. With a second of `memories`, a pass can be cut into micro-batches.
  Mixture(const ExpertSet& experts, const ExpertStore& store, const AnyCacheRule& rule, const ExpertRings& rings,
          std::vector<MixtureMemory> memories, Reader& io, Device& device, CpuPartner* partner)
      : experts_{experts},
        shape_{experts_.shape},
        memories_{std::move(memories)},
        memory_{memories_.front()},
        at_{memory_.layout},
        device_{device},
        nearest_{nearest_tier(device.info())},
        cache_{experts_, store.slots(), rule},
        jobs_{experts_, nearest_},
        directory_{experts_, cache_, memory_, device},
        waves_{{experts_, cache_, jobs_, traffic_}, rings, memory_, {shape_, at_, partner}, io, device},
        whole_{{experts_, store, cache_, traffic_, directory_, partner, io, device}, memory_, rings, TurnPart::all},
        borrows_{borrows(store)} {
    for (std::uint32_t layer = 0; layer < shape_.layers; ++layer)
      token_bytes_ += shape_.used * file_bytes(experts_.of_layer(layer).front());
    const auto is_in_ram = [](const ExpertSlots& slots) { return slots.ram != nullptr; };
    if (memories_.size() == 1 || !std::ranges::all_of(store.slots(), is_in_ram)) return;
    const DeviceLeadSources sources{experts_, store, cache_, traffic_, directory_, partner, io, device};
    overlap_ = std::make_unique<Overlap>(sources, memories_, rings);
  }
  Mixture(const Mixture&) = delete;
  Mixture& operator=(const Mixture&) = delete;
  ~Mixture() { quiesce(device_); }

  /// Whether the pass under way gives the device the same work whatever the routers choose, so that it can be recorded.
  bool is_led_by_device() const { return lead_ != Lead::host; }
  /// For how many of the layers after this one the pass under way has a use for early logits.
  std::uint32_t layers_guessed(std::uint32_t layer) const {
    if (may_miss()) return current_->server().layers_guessed(layer);
    return Prefetcher::serves(cache_, shape_, pass_.rows) && layer + 1 < shape_.layers ? 1 : 0;
  }
  const ExpertTraffic& traffic() const { return traffic_; }

  /// The cache knows borrowed slots by their addresses, so all arrays that are offered must lie in one allocation. The
  /// loan is empty if the cache has no use for it.
  Loan offer(std::span<std::byte> array) {
    return {experts_, borrows_ ? array : std::span<std::byte>{}, next_loaned_layer_};
  }
  /// As Loan::settle(), between passes.
  void settle(Loan& loan, std::uint64_t busy) {
    if (loan.settle(busy, cache_)) directory_.invalidate();
  }

  /// The device is idle, unless every expert is resident.
  void start_pass(const MixturePass& pass) {
    pass_ = pass;
    missed_before_ = traffic_.found.ram;
    cache_.start_pass(pass.rows);
    lead_ = lead_of(pass);
    current_ = &whole_;
    if (lead_ == Lead::device) traffic_.found[nearest_] += pass.rows * token_bytes_;
    if (lead_ == Lead::exchange) whole_.server().start_pass(pass.rows, pass.cpu_share, pass.disk_speed);
    if (lead_ != Lead::host) return;
    directory_.invalidate();
    waves_.start_pass(pass.rows, pass.cpu_share, pass.every_layer);
  }

  /// What the pass under way is best cut into, or zeros.
  MicroBatchRows micro_batches() {
    const MicroBatchRows rows{pass_.rows / 2, pass_.rows - pass_.rows / 2};
    const bool can = lead_ == Lead::exchange && rows[0] > 0 && pass_.cpu_share > 0 && overlap_;
    const bool pays = missed_by_a_row_ * rows[0] > pass_.bytes_worth_overlap;
    return can && pays && overlap_->takes_pass(rows) ? rows : MicroBatchRows{};
  }
  /// Cuts it so. Each layer then has to come for the first, and then for the second.
  void overlap(const MicroBatchRows& rows) {
    lead_ = Lead::overlap;
    overlap_->start_pass(rows, pass_.cpu_share);
  }
  /// The next layers are for that one.
  void switch_to(unsigned micro_batch) {
    micro_batch_ = micro_batch;
    current_ = &overlap_->lead(micro_batch);
  }

  /// While this is set, add() only gives the device its work, and serve_recorded_pass() has to follow each replay.
  void set_recording(bool recording) { is_recording_ = recording; }
  bool is_recording() const { return is_recording_; }
  void serve_recorded_pass() {
    if (lead_ == Lead::exchange) serve_until(shape_.layers);
    if (lead_ == Lead::overlap) overlap_->serve_pass();
  }
  /// Follows a pass that the device has finished. Throws Stalled if it is to be run again.
  void end_pass() {
    if (lead_ == Lead::exchange) whole_.server().end_pass();
    if (lead_ == Lead::overlap) overlap_->end_pass();
    if (may_miss()) {
      longest_rest_ = left_after(longest_rest_, 1);  // Or rare stalls would add up.
      missed_by_a_row_ +=
          (static_cast<double>(traffic_.found.ram - missed_before_) / pass_.rows - missed_by_a_row_) / 16;
    }
    lead_ = Lead::host;
    cache_.start_turn();  // A later failure must not abandon this pass's last one.
  }

  /// Must follow a pass that failed.
  void abandon_pass() {
    waves_.abandon_pass();
    quiesce(device_);
    const Lead lead = std::exchange(lead_, Lead::host);
    if ((lead == Lead::exchange && whole_.server().has_stalled()) || (lead == Lead::overlap && overlap_->has_stalled()))
      rest_ = longest_rest_ = std::max<std::uint64_t>(2 * longest_rest_, 4);
    if (lead == Lead::exchange) whole_.server().abandon_pass();
    if (lead == Lead::overlap) overlap_->abandon_pass();
    cache_.abandon_turn();
    directory_.invalidate();
  }

  /// How the device is to route `logits`, which are the router's. Any rows beyond the input's are for guesses at
  /// the next layers', which must then come next.
  Routing routing(std::uint32_t layer, const Activations& logits, const MixtureSpec& spec) {
    const MixtureMemory& memory = current_->memory();
    Routing routing{.logits = logits,
                    .used = shape_.used,
                    .choices = memory.on_device<Choice>(memory.layout.choices),
                    .scale = spec.scale,
                    .expert_scales = spec.expert_scales,
                    .counters = memory.on_device<std::uint32_t>(memory.layout.counters)};
    if (lead_ == Lead::host) return routing;
    routing.experts = directory_.on_device() + std::size_t{layer} * shape_.experts;
    routing.groups = memory.on_device<RowGroup>(memory.layout.table);
    if (may_miss()) routing.post = current_->server().post_for(layer, spec);
    if (lead_ == Lead::overlap) overlap_->before_routing(micro_batch_, layer);
    return routing;
  }

  /// How it is to route `rows` for the guess at `layer`, so many layers early. The logits are left to the caller.
  Routing guessing(std::uint32_t layer, std::uint32_t lead, std::uint32_t rows) const {
    const MixtureMemory& memory = current_->memory();
    const std::size_t first_row = std::size_t{lead} * rows;
    return {.used = shape_.used,
            .choices = memory.on_device<Choice>(memory.layout.choices) + first_row * shape_.used,
            .post = may_miss() ? current_->server().post_for_guess(layer, lead) : RoutingPost{},
            .counters = memory.on_device<std::uint32_t>(memory.layout.counters) + first_row};
  }

  /// Stores what the experts make of each row. The device has been given `routing`, and first gets the work of
  /// `meanwhile`, during which the host can see to the misses.
  template <class Work>
  void add(std::uint32_t layer, const Routing& routing, const MixtureSpec& spec, const Work& meanwhile) {
    const auto ask = [&] { waves_.ask_for_choices(spec.input.in, routing.logits.rows); };
    // A CPU that has a part of that work needs the memory in which it would get the experts' inputs.
    if (lead_ == Lead::host && pass_.host_is_free) ask();
    meanwhile();
    if (lead_ == Lead::host && !pass_.host_is_free) ask();
    if (lead_ != Lead::host) {
      contract(expand(layer, routing, spec));
      if (may_miss() && !is_recording_) serve_until(layer + 1);
      return;
    }
    Mixing mixing = mixing_of(routing, spec, memory_);
    mixing.places = waves_.run(layer, spec, routing.logits.rows);
    device_.mix(mixing);
    waves_.look_ahead(layer + 1);
  }

  /// In a recording, add() is these two. Only the second needs a shared expert's result.
  ExpandedExperts expand(std::uint32_t layer, const Routing& routing, const MixtureSpec& spec) {
    if (lead_ == Lead::overlap) return overlap_->expand(micro_batch_, layer, routing, spec, is_recording_);
    return whole_.expand(layer, routing, spec, {may_miss(), is_recording_, pass_.rows * pass_.typical_misses >= 2});
  }
  void contract(const ExpandedExperts& expanded) { current_->contract(expanded); }

 private:
  enum class Lead : std::uint8_t { host, device, exchange, overlap };

  bool may_miss() const { return lead_ == Lead::exchange || lead_ == Lead::overlap; }

  /// A policy that leaves VRAM no expert wants no cache there.
  bool borrows(const ExpertStore& store) const {
    return !directory_.is_complete() &&
           std::ranges::any_of(store.slots(), [](const ExpertSlots& slots) { return slots.vram != nullptr; });
  }

  void serve_until(std::uint32_t end) {
    current_->server().note_launch();
    current_->server().serve_until(end);
  }

  Lead lead_of(const MixturePass& pass) {
    if (!directory_.is_uniform() || tile_rows_for(shape_, pass.rows, device_.info().tiles_groups) > 1)
      return Lead::host;
    if (directory_.is_complete()) return Lead::device;
    if (!pass.every_layer || !pass.host_is_free || std::exchange(rest_, left_after(rest_, 1)) > 0 ||
        !whole_.server().takes_pass(pass.rows, pass.disk_speed))
      return Lead::host;
    // Without a disk tier, only a failed pass can have left an expert there.
    return directory_.refresh().on_disk == 0 || cache_.uses_disk() ? Lead::exchange : Lead::host;
  }

  const ExpertSet& experts_;
  const ExpertShape& shape_;
  std::vector<MixtureMemory> memories_;
  const MixtureMemory& memory_;
  const ExpertScratch& at_;
  Device& device_;
  tier::Tier nearest_;
  ExpertCache cache_;
  JobList jobs_;
  ExpertTraffic traffic_;
  ExpertDirectory directory_;
  WaveRunner waves_;
  DeviceLead whole_;
  std::unique_ptr<Overlap> overlap_;  // Null if no pass can be cut.
  bool borrows_;
  std::uint32_t next_loaned_layer_ = 0;
  std::uint64_t token_bytes_ = 0;
  double missed_by_a_row_ = 0;  // Lately, in bytes.
  // After a stall the host leads so many passes, each time more: under a debugger or a profiler, all would stall.
  std::uint64_t rest_ = 0;
  std::uint64_t longest_rest_ = 0;
  Lead lead_ = Lead::host;  // Of the pass under way, like the next two.
  std::uint64_t missed_before_ = 0;
  MixturePass pass_;
  // Of the layer under way.
  unsigned micro_batch_ = 0;
  DeviceLead* current_ = &whole_;
  bool is_recording_ = false;
};

}  // namespace ntx::detail
