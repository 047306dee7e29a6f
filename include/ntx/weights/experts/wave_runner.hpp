// A layer of experts under the host's direction: it waits for the router, and then launches wave after wave as their
// weights arrive. That suits a batch.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>

#include "ntx/weights/experts/cpu_experts.hpp"
#include "ntx/weights/experts/delivery.hpp"
#include "ntx/weights/experts/lookahead.hpp"
#include "ntx/weights/experts/mixture_memory.hpp"
#include "ntx/weights/experts/prefetch.hpp"

namespace ntx::detail {

class WaveRunner {
 public:
  WaveRunner(const ExpertBooks& books, const ExpertRings& rings, const MixtureMemory& memory, const CpuExperts& cpu,
             Reader& io, Device& device)
      : books_{books},
        shape_{books.experts.shape},
        memory_{memory},
        at_{memory.layout},
        cpu_{cpu},
        io_{io},
        device_{device},
        plan_{books.experts, rings, memory.batch, device.info().tiles_groups, memory.on_host<std::byte>(at_.table)},
        events_{device},
        routed_{device.make_event()},
        prefetcher_{books.experts, io, device},
        lookahead_{books.experts, books.cache, device} {}

  /// The device is idle. Only a pass through every layer can look ahead.
  void start_pass(std::uint32_t rows, double cpu_share, bool every_layer) {
    cpu_share_ = cpu_share;
    looks_ahead_ = every_layer && cpu_share == 0 && device_.info().own_memory && Lookahead::pays(shape_, rows);
    if (!looks_ahead_) return;
    books_.cache.start_turn();
    lookahead_.send(0);
  }

  void abandon_pass() { prefetcher_.abandon(); }

  /// Has the device send its choices, and the CPU's inputs. It has routed `routed_rows`; any beyond the input's are a
  /// guess at the next layer.
  void ask_for_choices(const Activations& inputs, std::uint32_t routed_rows) {
    const std::size_t bytes = std::size_t{routed_rows} * shape_.used * sizeof(Choice);
    std::array<Handover, 2> all{};
    std::size_t parts = 0;
    if (memory_.host.reachable()) {
      const auto floats = static_cast<std::uint32_t>(bytes / sizeof(float));
      all[parts++] = {{memory_.on_device<float>(at_.choices), 1, floats},
                      {memory_.on_host<float>(at_.choices), 1, floats}};
    } else {
      device_.download(memory_.on_host<std::byte>(at_.choices), bytes, memory_.on_device<std::byte>(at_.choices), bytes,
                       bytes, 1);
    }
    // A partner's memory is always reachable, whatever became of the other pins.
    if (cpu_share_ > 0) all[parts++] = {inputs, cpu_.inputs(inputs.rows)};
    if (parts > 0) device_.hand_over(std::span{all}.first(parts));
    routed_->record(Queue::compute);
  }

  /// Follows that. Leaves each choice's result in the scratch, and returns the list of their places.
  const std::uint32_t* run(std::uint32_t layer, const MixtureSpec& spec, std::uint32_t routed_rows) {
    const TableLayout table{shape_, spec.input.in.rows};
    spin_until([&] { return routed_->reached(); });  // The last layer's slots and rings are free afterwards.
    const std::span<const Choice> routed{memory_.on_host<Choice>(at_.choices), std::size_t{routed_rows} * shape_.used};
    const std::span choices = routed.first(std::size_t{spec.input.in.rows} * shape_.used);
    books_.cache.start_turn();
    const std::span jobs = books_.jobs.make(layer, choices, {cpu_share_}, books_.cache, books_.traffic);
    plan_.make(jobs, choices, books_.cache);
    Delivery delivery{plan_, books_.experts, books_.cache, events_, io_, device_};
    prefetcher_.advance(layer, routed.subspan(choices.size()), books_.cache, books_.traffic);
    const auto launch = [&](const Wave& wave) { finish_on_device(wave, spec, table); };
    const auto start_device = [&] {
      // Without the lookahead PCIe sets the pace, and starts first. With it, the device has most of its experts
      // already.
      if (!looks_ahead_) delivery.send_ahead();
      memory_.host.send(device_, memory_.host_start + at_.table, memory_.on_device<std::byte>(at_.table), table.bytes);
      lookahead_.receive();
      while (delivery.next() != nullptr && delivery.next()->way < Way::split) delivery.deliver(launch);
    };
    if (!run_on_cpu(spec, table, std::cref(start_device))) start_device();
    while (delivery.next() != nullptr) delivery.deliver(launch);
    if (looks_ahead_) lookahead_.note(layer, jobs);
    return memory_.on_device<std::uint32_t>(at_.table + table.places);
  }

  /// Follows run(), once the device has been given the rest of the layer.
  void look_ahead(std::uint32_t next_layer) {
    if (looks_ahead_) lookahead_.send(next_layer);
  }

 private:
  /// A wave's part of the table, on the host or on the device.
  struct Lists {
    Grouping grouping;
    const std::uint32_t* source_rows;
  };
  Lists lists_of(const Wave& wave, const std::byte* start, const TableLayout& table) const {
    return {
        {reinterpret_cast<const RowGroup*>(start + table.groups) + wave.first_group, wave.groups, plan_.tile_rows()},
        reinterpret_cast<const std::uint32_t*>(start + table.source_rows) + wave.first_row};
  }
  const Expert& typical_of(const Wave& wave) const { return books_.experts[plan_.jobs()[wave.first_job].id]; }

  ExpertStep cpu_step(const Wave& wave, const MixtureSpec& spec, const TableLayout& table) const {
    const auto [grouping, source_rows] = lists_of(wave, memory_.on_host<std::byte>(at_.table), table);
    return cpu_.step(spec, typical_of(wave), grouping, source_rows, wave.first_row, wave.rows);
  }

  /// This thread runs `meanwhile` while the others start. Returns false, and runs nothing, if the CPU has no work.
  bool run_on_cpu(const MixtureSpec& spec, const TableLayout& table, std::function<void()> meanwhile) {
    for (const Wave& wave : plan_.waves()) {
      if (wave.way != Way::split && wave.way != Way::computed) continue;
      HostDevice& cpu = cpu_.partner->cpu();
      const ExpertStep step = cpu_step(wave, spec, table);
      cpu.multiply_beside(step.input, step.expansion, std::exchange(meanwhile, nullptr));
      if (wave.way == Way::computed) step.contract(cpu);
    }
    return !meanwhile;
  }

  void finish_on_device(const Wave& wave, const MixtureSpec& spec, const TableLayout& table) {
    const auto [grouping, source_rows] = lists_of(wave, memory_.on_device<std::byte>(at_.table), table);
    Normalization gather = spec.input;
    gather.source_rows = source_rows;
    const Activations results{memory_.on_device<float>(at_.results), 0, shape_.width, shape_.width};
    const ExpertStep step{shape_,          typical_of(wave), grouping,
                          gather,          spec.glu,         spec.biases,
                          memory_.operand, memory_.gate_up,  results.of_rows(wave.first_row, wave.rows)};
    if (wave.way == Way::computed) {
      const Handover whole{cpu_step(wave, spec, table).contraction.out, step.contraction.out};
      return device_.hand_over({&whole, 1});
    }
    if (wave.way == Way::split) {
      const Handover gate_up{cpu_step(wave, spec, table).gate_up, step.gate_up};
      device_.hand_over({&gate_up, 1});
    } else {
      step.expand(device_);
    }
    step.contract(device_);
  }

  ExpertBooks books_;
  const ExpertShape& shape_;
  const MixtureMemory& memory_;
  const ExpertScratch& at_;
  CpuExperts cpu_;
  Reader& io_;
  Device& device_;
  WavePlan plan_;
  WaveEvents events_;
  std::unique_ptr<Event> routed_;
  Prefetcher prefetcher_;
  Lookahead lookahead_;
  double cpu_share_ = 0;
  bool looks_ahead_ = false;
};

}  // namespace ntx::detail
