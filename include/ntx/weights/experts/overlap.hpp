// Two micro-batches of a pass take turns with the host: while the CPU and the link see to one's misses, the device
// works towards the other's next router.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "ntx/weights/experts/device_lead.hpp"

namespace ntx::detail {

/// A layer's two exchanges are one turn of the cache, so the second evicts nothing that the first uses. A batch evicts
/// nothing of other layers. RAM must have every expert, since the CPU could not wait for one that is being written
/// back.
class Overlap {
 public:
  Overlap(const DeviceLeadSources& sources, std::span<const MixtureMemory> memories, const ExpertRings& rings)
      : layers_{sources.experts.shape.layers},
        leads_{{{sources, memories[0], half_of(rings, 0), TurnPart::first},
                {sources, memories[1], half_of(rings, 1), TurnPart::second}}},
        exchanged_{sources.device.make_event()},
        expanded_{sources.device.make_event()} {
    server(1).borrow_from(server(0));
  }

  bool takes_pass(const MicroBatchRows& rows) {
    return server(0).takes_pass(rows[0], 0) && server(1).takes_pass(rows[1], 0);
  }

  void start_pass(const MicroBatchRows& rows, double cpu_share) {
    for (const unsigned index : {0U, 1U}) server(index).start_pass(rows[index], cpu_share, 0);
  }

  DeviceLead& lead(unsigned micro_batch) { return leads_.at(micro_batch); }

  /// A router must find the directory as the exchange before it has left it. And since the host serves them in turn, a
  /// device that put an exchange before the router ahead of it would wait in vain.
  void before_routing(unsigned micro_batch, std::uint32_t layer) {
    if (micro_batch > 0 || layer > 0) exchanged_->hold(Queue::compute);
  }

  ExpandedExperts expand(unsigned micro_batch, std::uint32_t layer, const Routing& routing, const MixtureSpec& spec,
                         bool is_recording) {
    // The second may need a down matrix that the first has copied.
    const DeviceLead::Terms terms{true, is_recording, true, exchanged_.get(),
                                  micro_batch > 0 ? expanded_.get() : nullptr};
    const ExpandedExperts expanded = lead(micro_batch).expand(layer, routing, spec, terms);
    micro_batch == 0 ? expanded_->record(Queue::compute) : expanded_->hold(Queue::compute);
    return expanded;
  }

  /// Follows the launch of a recording.
  void serve_pass() {
    for (const unsigned index : {0U, 1U}) server(index).note_launch();
    for (std::uint32_t layer = 0; layer < layers_; ++layer) {
      for (const unsigned index : {0U, 1U})
        server(index).serve_until(layer + 1, [&other = server(1 - index)] { return other.get_ahead(); });
    }
  }

  void end_pass() {
    for (DeviceLead& lead : leads_) lead.server().end_pass();
  }
  bool has_stalled() { return server(0).has_stalled() || server(1).has_stalled(); }
  void abandon_pass() {
    for (DeviceLead& lead : leads_) lead.server().abandon_pass();
  }

 private:
  static ExpertRings half_of(ExpertRings rings, std::size_t index) {
    const std::size_t bytes = round_down(rings.device.size() / 2, page_bytes);
    rings.device = rings.device.subspan(index * bytes, bytes);
    return rings;
  }

  MissServer& server(unsigned micro_batch) { return lead(micro_batch).server(); }

  std::uint32_t layers_;
  std::array<DeviceLead, 2> leads_;
  std::unique_ptr<Event> exchanged_;
  std::unique_ptr<Event> expanded_;
};

}  // namespace ntx::detail
