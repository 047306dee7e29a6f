// The layers of experts in a pass of a few rows, or in a micro-batch of one. The device looks its choices up by itself,
// and exchanges any misses with the host.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ntx/weights/experts/directory.hpp"
#include "ntx/weights/experts/miss_server.hpp"

namespace ntx::detail {

/// The choices are where `memory` has them.
inline Mixing mixing_of(const Routing& routing, const MixtureSpec& spec, const MixtureMemory& memory) {
  return {spec.out, routing.used, routing.choices, memory.on_device<float>(memory.layout.results),
          nullptr,  spec.store,   spec.shared};
}

struct ExpandedExperts {
  ExpertStep step;
  Mixing mixing;
};

/// What the device-led parts of a Mixture have in common.
struct DeviceLeadSources {
  const ExpertSet& experts;
  const ExpertStore& store;
  ExpertCache& cache;
  ExpertTraffic& traffic;
  const ExpertDirectory& directory;
  CpuPartner* partner;
  Reader& io;
  Device& device;
};

class DeviceLead {
 public:
  DeviceLead(const DeviceLeadSources& sources, const MixtureMemory& memory, const ExpertRings& rings, TurnPart part)
      : experts_{sources.experts},
        shape_{experts_.shape},
        directory_{sources.directory},
        memory_{memory},
        at_{memory.layout},
        device_{sources.device},
        jobs_{experts_, nearest_tier(device_.info())},
        server_{{experts_, sources.cache, jobs_, sources.traffic},
                sources.store,
                rings,
                memory,
                {shape_, at_, sources.partner},
                sources.io,
                device_,
                part} {
    write_constants();
  }

  const MixtureMemory& memory() const { return memory_; }
  MissServer& server() { return server_; }

  /// How the device is to go about a layer.
  struct Terms {
    bool may_miss = false;
    bool is_recording = false;
    /// The device will mostly wait long enough to multiply by the hits' down matrices meanwhile. That takes a launch.
    bool waits_long = false;
    /// If not null, it is recorded where the directory, gate and up are up to date.
    Event* exchanged = nullptr;
    /// If not null, the hits' down matrices are up to date only after it.
    Event* has_downs = nullptr;
  };

  ExpandedExperts expand(std::uint32_t layer, const Routing& routing, const MixtureSpec& spec, const Terms& terms) {
    ExpertStep step = step_of(layer, routing, spec);
    terms.may_miss ? exchange(layer, step, routing.groups, spec.glu, terms) : step.expand_lone(device_, routing.groups);
    return {step, mixing_of(routing, spec, memory_)};
  }

  void contract(const ExpandedExperts& expanded) {
    const auto& [step, mixing] = expanded;
    if (device_.multiply_mixed(step.hidden, step.contraction, mixing)) return;
    step.contract(device_);
    device_.mix(mixing);
  }

 private:
  ExpertStep step_of(std::uint32_t layer, const Routing& routing, const MixtureSpec& spec) const {
    const std::uint32_t choices = spec.input.in.rows * shape_.used;
    Normalization gather = spec.input;
    if (gather.in.rows == 1) {
      gather.in.stride = 0;  // Every choice has the same row.
    } else {
      gather.source_rows = memory_.on_device<std::uint32_t>(at_.rows_of_choices);
    }
    return {shape_,
            experts_.of_layer(layer).front(),
            {routing.groups, choices, 1},
            gather,
            spec.glu,
            spec.biases,
            memory_.operand,
            memory_.gate_up,
            {memory_.on_device<float>(at_.results), choices, shape_.width, shape_.width}};
  }

  void exchange(std::uint32_t layer, ExpertStep& step, RowGroup* groups, const Glu& glu, const Terms& terms) {
    const Activations& results = step.contraction.out;
    ExpertExchange op{
        .choices = results.rows,
        .groups = groups,
        .downs = terms.waits_long && terms.is_recording ? memory_.on_device<RowGroup>(at_.late_downs) : groups,
        .arrived = memory_.on_device<RowGroup>(at_.arrived),
        .arrived_rows = memory_.on_device<std::uint32_t>(at_.arrived_rows),
        .directory = directory_.on_device(),
        .first_entry = layer * shape_.experts,
        .glu = glu,
        .results = results};
    server_.prepare(layer, op);
    const auto take_orders = [&] {
      device_.exchange(op);
      if (terms.exchanged != nullptr) terms.exchanged->record(Queue::compute);
    };
    const auto expand_arrived = [&] { step.expand_lone(device_, op.arrived, op.arrived_rows); };
    const auto collect = [&] {
      op.expanded = step.expanded();
      if (op.cpu_results.data != nullptr) device_.collect(op);
    };
    // Unless they are fused, the expansions fill the same operand, and the second writes over the CPU's columns.
    const auto see_to_hits = [&] {
      step.expand_lone(device_, groups);
      if (op.downs != groups) {
        if (terms.has_downs != nullptr) terms.has_downs->hold(Queue::compute);
        step.contract(device_);
      } else if (step.is_fused()) {
        collect();  // Its blocks would take multiprocessors from the hits, so it starts sooner only for a long wait.
      }
    };
    const auto fetch_and_expand = [&] {
      take_orders();
      if (step.is_fused()) expand_arrived();
    };
    const auto see_to_misses = [&] {
      if (op.downs == groups || !step.is_fused()) return fetch_and_expand();
      device_.beside(collect, fetch_and_expand, Aside::fills_gaps);
    };
    // Outside a recording, the host's calls for a fork would take longer than it saves.
    if (terms.is_recording) {
      device_.beside(see_to_hits, see_to_misses, Aside::fills_gaps);
    } else {
      step.expand_lone(device_, groups);
      take_orders();
    }
    if (!terms.is_recording || !step.is_fused()) {
      expand_arrived();
      collect();
    }
    step.hidden.grouping.groups = op.downs;
  }

  void write_constants() {
    const std::span<std::byte> all{memory_.on_device<std::byte>(at_.rows_of_choices),
                                   at_.results - at_.rows_of_choices};
    std::vector<std::uint32_t> words(all.size() / sizeof(std::uint32_t));  // The counters and the verdict are zeros.
    for (std::uint32_t choice = 0; choice < std::min(most_lone_rows(shape_), memory_.batch) * shape_.used; ++choice)
      words[choice] = choice / shape_.used;
    device_.upload(Queue::compute, all.data(), std::as_bytes(std::span{words}));
    device_.finish(Queue::compute);
  }

  const ExpertSet& experts_;
  const ExpertShape& shape_;
  const ExpertDirectory& directory_;
  const MixtureMemory& memory_;
  const ExpertScratch& at_;
  Device& device_;
  JobList jobs_;
  MissServer server_;
};

}  // namespace ntx::detail
