// The feed-forward step of a mixture of experts, wherever the experts lie.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "ntx/weights/experts/directory.hpp"
#include "ntx/weights/experts/miss_server.hpp"
#include "ntx/weights/experts/wave_runner.hpp"

namespace ntx::detail {

/// What a Mixture must know of a pass.
struct MixturePass {
  std::uint32_t rows = 0;
  double cpu_share = 0;
  bool every_layer = true;
  bool host_is_free = false;  ///< Until the last layer, it has nothing to do but to serve the experts.
  double disk_speed = 0;
};

/// A pass of a few rows is led by the device, which looks its choices up by itself and exchanges any misses with the
/// host. Other passes are led by the host, in waves. Both give the same bits.
class Mixture {
 public:
  /// `partner` may be null.
  Mixture(const ExpertSet& experts, const ExpertStore& store, const AnyCacheRule& rule, const ExpertRings& rings,
          MixtureMemory memory, Reader& io, Device& device, CpuPartner* partner)
      : experts_{experts},
        shape_{experts_.shape},
        memory_{std::move(memory)},
        at_{memory_.layout},
        device_{device},
        nearest_{device.info().own_memory ? tier::Tier::vram : tier::Tier::ram},
        cache_{experts_, store.slots(), rule},
        jobs_{experts_, nearest_},
        directory_{experts_, cache_, memory_, device},
        waves_{books(), rings, memory_, {shape_, at_, partner}, io, device},
        server_{books(), store, rings, memory_, {shape_, at_, partner}, io, device},
        // A policy that leaves VRAM no expert wants no cache there.
        borrows_{!directory_.is_complete() && !memory_.idle.stretches.empty() &&
                 std::ranges::any_of(store.slots(), [](const ExpertSlots& slots) { return slots.vram != nullptr; })} {
    for (std::uint32_t layer = 0; layer < shape_.layers; ++layer)
      token_bytes_ += shape_.used * file_bytes(experts_.of_layer(layer).front());
    write_constants();
  }
  Mixture(const Mixture&) = delete;
  Mixture& operator=(const Mixture&) = delete;
  ~Mixture() { quiesce(device_); }

  /// Whether the pass under way gives the device the same work whatever the routers choose, so that it can be recorded.
  bool is_led_by_device() const { return lead_ != Lead::host; }
  /// For how many of the layers after this one the pass under way has a use for early logits.
  std::uint32_t layers_guessed(std::uint32_t layer) const {
    if (lead_ == Lead::exchange) return server_.layers_guessed(layer);
    return Prefetcher::serves(cache_, shape_, pass_.rows) && layer + 1 < shape_.layers ? 1 : 0;
  }
  const ExpertTraffic& traffic() const { return traffic_; }

  /// The device is idle, unless every expert is resident.
  void start_pass(const MixturePass& pass) {
    pass_ = pass;
    cache_.start_pass(pass.rows);
    if (borrows_ && cache_.has_borrowed() == (pass.rows > memory_.idle.rows)) {
      cache_.has_borrowed() ? cache_.give_back() : cache_.borrow(memory_.idle.stretches);
      directory_.invalidate();
    }
    lead_ = lead_of(pass);
    if (lead_ == Lead::device) traffic_.found[nearest_] += pass.rows * token_bytes_;
    if (lead_ == Lead::exchange) server_.start_pass(pass.rows, pass.cpu_share, pass.disk_speed);
    if (lead_ != Lead::host) return;
    directory_.invalidate();
    waves_.start_pass(pass.rows, pass.cpu_share, pass.every_layer);
  }

  /// While this is set, add() only gives the device its work, and serve_recorded_pass() has to follow each replay.
  void set_recording(bool recording) { is_recording_ = recording; }
  bool is_recording() const { return is_recording_; }
  void serve_recorded_pass() {
    if (lead_ == Lead::exchange) server_.serve_until(shape_.layers);
  }
  /// Follows a pass that the device has finished. Throws Stalled if it is to be run again.
  void end_pass() {
    if (lead_ == Lead::exchange) server_.end_pass();
    lead_ = Lead::host;
    cache_.start_turn();  // A later failure must not abandon this pass's last one.
  }

  /// Must follow a pass that failed.
  void abandon_pass() {
    waves_.abandon_pass();
    quiesce(device_);
    if (std::exchange(lead_, Lead::host) == Lead::exchange) server_.abandon_pass();
    cache_.abandon_turn();
    directory_.invalidate();
  }

  /// How the device is to route `logits`, which are the router's. Any rows beyond the input's are for guesses at
  /// the next layers', which must then come next.
  Routing routing(std::uint32_t layer, const Activations& logits, const MixtureSpec& spec) {
    Routing routing{.logits = logits,
                    .used = shape_.used,
                    .choices = memory_.on_device<Choice>(at_.choices),
                    .scale = spec.scale,
                    .expert_scales = spec.expert_scales,
                    .counters = memory_.on_device<std::uint32_t>(at_.counters)};
    if (lead_ == Lead::host) return routing;
    routing.experts = directory_.on_device() + std::size_t{layer} * shape_.experts;
    routing.groups = memory_.on_device<RowGroup>(at_.table);
    if (lead_ == Lead::exchange) routing.post = server_.post_for(layer, spec);
    return routing;
  }

  /// How it is to route the guess at `layer`, so many layers early. The logits are left to the caller.
  Routing guessing(std::uint32_t layer, std::uint32_t lead) const {
    const std::size_t first_row = std::size_t{lead} * pass_.rows;
    return {.used = shape_.used,
            .choices = memory_.on_device<Choice>(at_.choices) + first_row * shape_.used,
            .post = lead_ == Lead::exchange ? server_.post_for_guess(layer, lead) : RoutingPost{},
            .counters = memory_.on_device<std::uint32_t>(at_.counters) + first_row};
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
      if (lead_ == Lead::exchange && !is_recording_) server_.serve_until(layer + 1);
      return;
    }
    Mixing mixing = mixing_of(routing, spec);
    mixing.places = waves_.run(layer, spec, routing.logits.rows);
    device_.mix(mixing);
    waves_.look_ahead(layer + 1);
  }

  struct Pending {
    ExpertStep step;
    Mixing mixing;
  };
  /// In a recording, add() is these two. Only the second needs a shared expert's result.
  Pending expand(std::uint32_t layer, const Routing& routing, const MixtureSpec& spec) {
    RowGroup* const groups = routing.groups;
    const std::uint32_t choices = spec.input.in.rows * shape_.used;
    Normalization gather = spec.input;
    if (gather.in.rows == 1) {
      gather.in.stride = 0;  // Every choice has the same row.
    } else {
      gather.source_rows = memory_.on_device<std::uint32_t>(at_.rows_of_choices);
    }
    const Activations results{memory_.on_device<float>(at_.results), choices, shape_.width, shape_.width};
    ExpertStep step{shape_,
                    experts_.of_layer(layer).front(),
                    {groups, choices, 1},
                    gather,
                    spec.glu,
                    spec.biases,
                    memory_.operand,
                    memory_.gate_up,
                    results};
    const auto expand_hits = [&] { step.expand_lone(device_, groups); };
    if (lead_ != Lead::exchange) {
      expand_hits();
      return {step, mixing_of(routing, spec)};
    }
    ExpertExchange op{.choices = choices,
                      .groups = groups,
                      .arrived = memory_.on_device<RowGroup>(at_.arrived),
                      .arrived_rows = memory_.on_device<std::uint32_t>(at_.arrived_rows),
                      .directory = directory_.on_device(),
                      .first_entry = layer * shape_.experts,
                      .glu = spec.glu,
                      .results = results};
    server_.prepare(layer, op);
    const auto expand_arrived = [&] { step.expand_lone(device_, op.arrived, op.arrived_rows); };
    const auto collect = [&] {
      op.expanded = step.expanded();
      if (pass_.cpu_share > 0) device_.collect(op);
    };
    // Outside a recording, the host's calls for a fork would take longer than it saves.
    if (!is_recording_) {
      expand_hits();
      device_.exchange(op);
    } else {
      // Unless they are fused, the expansions fill the same operand, and the second writes over the CPU's columns.
      device_.beside(
          [&] {
            expand_hits();
            if (step.is_fused()) collect();
          },
          [&] {
            device_.exchange(op);
            if (step.is_fused()) expand_arrived();
          },
          Aside::fills_gaps);
    }
    if (!is_recording_ || !step.is_fused()) {
      expand_arrived();
      collect();
    }
    return {step, mixing_of(routing, spec)};
  }
  void contract(const Pending& pending) {
    const auto& [step, mixing] = pending;
    if (device_.multiply_mixed(step.hidden, step.contraction, mixing)) return;
    step.contract(device_);
    device_.mix(mixing);
  }

 private:
  enum class Lead : std::uint8_t { host, device, exchange };

  Mixing mixing_of(const Routing& routing, const MixtureSpec& spec) const {
    return {spec.out, shape_.used, routing.choices, memory_.on_device<float>(at_.results),
            nullptr,  spec.store,  spec.shared};
  }

  ExpertBooks books() { return {experts_, cache_, jobs_, traffic_}; }

  void write_constants() {
    const std::span<std::byte> all{memory_.on_device<std::byte>(at_.rows_of_choices),
                                   at_.results - at_.rows_of_choices};
    std::vector<std::uint32_t> words(all.size() / sizeof(std::uint32_t));  // The counters and the verdict are zeros.
    for (std::uint32_t choice = 0; choice < std::min(most_lone_rows(shape_), memory_.batch) * shape_.used; ++choice)
      words[choice] = choice / shape_.used;
    device_.upload(Queue::compute, all.data(), std::as_bytes(std::span{words}));
    device_.finish(Queue::compute);
  }

  Lead lead_of(const MixturePass& pass) {
    if (!directory_.is_uniform() || tile_rows_for(shape_, pass.rows, device_.info().tiles_groups) > 1)
      return Lead::host;
    if (directory_.is_complete()) return Lead::device;
    if (!pass.every_layer || !pass.host_is_free || !server_.takes_pass(pass.rows, pass.disk_speed)) return Lead::host;
    // Without a disk tier, only a failed pass can have left an expert there.
    return directory_.refresh().on_disk == 0 || cache_.uses_disk() ? Lead::exchange : Lead::host;
  }

  const ExpertSet& experts_;
  const ExpertShape& shape_;
  MixtureMemory memory_;
  const ExpertScratch& at_;
  Device& device_;
  tier::Tier nearest_;
  ExpertCache cache_;
  JobList jobs_;
  ExpertTraffic traffic_;
  ExpertDirectory directory_;
  WaveRunner waves_;
  MissServer server_;
  bool borrows_;
  std::uint64_t token_bytes_ = 0;
  Lead lead_ = Lead::host;  // Of the pass under way, like the next.
  MixturePass pass_;
  bool is_recording_ = false;
};

}  // namespace ntx::detail
