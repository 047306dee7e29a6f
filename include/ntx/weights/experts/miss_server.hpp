// The host's side of an ExpertExchange. It follows the device from layer to layer, keeps the cache's books, orders the
// reads and copies that misses need, and computes the CPU's share.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ntx/weights/experts/cpu_share.hpp"
#include "ntx/weights/experts/head_start.hpp"
#include "ntx/weights/experts/jobs.hpp"
#include "ntx/weights/experts/mailboxes.hpp"
#include "ntx/weights/experts/read_ahead.hpp"

namespace ntx::detail {

class MissServer {
 public:
  MissServer(const ExpertBooks& books, const ExpertStore& store, const ExpertRings& rings, const MixtureMemory& memory,
             const CpuExperts& cpu, Reader& io, Device& device)
      : books_{books},
        shape_{books.experts.shape},
        rings_{rings},
        memory_{memory},
        cpu_{cpu},
        device_{device},
        mailboxes_{memory, device},
        ram_{store.pinned_ram()},
        ram_on_device_{device.reach(ram_)},
        specs_(shape_.layers),
        slot_bytes_{slot_size(books.experts.all).vram},
        head_start_{books, mailboxes_, rings.device, device},
        share_{books.experts, books.cache, cpu},
        reader_{books, rings.staging, io, device},
        read_ahead_{books, mailboxes_, reader_} {
    if (ram_ != nullptr && memory.host.reachable() && can_copy_in_words())
      most_choices_ = std::min<std::uint64_t>(rings.device.size() / slot_bytes_, ExpertExchange::most_choices);
    if (books.cache.uses_disk() && !rings.reaches_staging) most_choices_ = 0;
    choices_.reserve(most_choices_);
  }

  /// After a stall it rests, each time for longer: under a debugger or a profiler, every pass would stall.
  bool takes_pass(std::uint32_t rows, double disk_speed) {
    const std::uint64_t choices = std::uint64_t{rows} * shape_.used;
    if (rest_ == 0)
      return choices <= most_choices_ && (!books_.cache.uses_disk() || reader_.suits(choices, disk_speed));
    --rest_;
    return false;
  }

  /// The device is idle.
  void start_pass(std::uint32_t rows, double cpu_share, double disk_speed) {
    choices_.resize(std::size_t{rows} * shape_.used);
    sharing_ = {cpu_share, true};
    next_layer_ = 0;
    ordered_ = {};
    head_start_.start_pass(rows);
    share_.start_pass(rows);
    reader_.start_pass();
    read_ahead_.start_pass(rows, disk_speed);
    mailboxes_.clear(shape_.layers, rows * shape_.used);
  }

  RoutingPost post_for(std::uint32_t layer, const MixtureSpec& spec) {
    specs_[layer] = spec;
    return {mailboxes_.post_on_device(layer), spec.input.in,
            sharing_.cpu_share > 0 ? mailboxes_.reach(cpu_.inputs(0).data) : nullptr, verdict()};
  }

  std::uint32_t layers_guessed(std::uint32_t layer) const { return read_ahead_.layers_guessed(layer); }
  RoutingPost post_for_guess(std::uint32_t layer, std::uint32_t lead) const {
    return {mailboxes_.guess_on_device(layer, lead)};
  }

  /// Fills in all but the lists of groups and the device's activations.
  void prepare(std::uint32_t layer, ExpertExchange& exchange) const {
    const Expert& typical = books_.experts.of_layer(layer).front();
    const SliceAddresses slices = slices_in_vram(typical, rings_.device.data());
    for (std::size_t i = 0; i < slices.size(); ++i)
      exchange.offsets[i] = static_cast<std::uint32_t>(slices[i] - rings_.device.data());
    exchange.verdict = verdict();
    exchange.relayed_orders = memory_.on_device<std::uint64_t>(memory_.layout.relayed_orders);
    mailboxes_.address(layer, exchange);
    if (sharing_.cpu_share == 0) return;
    exchange.cpu_gate_up = cpu_.gate_up(exchange.choices);
    exchange.cpu_results = cpu_.results(exchange.choices);
    for (Activations* rows : {&exchange.cpu_gate_up, &exchange.cpu_results}) rows->data = mailboxes_.reach(rows->data);
  }

  /// Serves the layers before `end` that it has not served yet. The device has been given them.
  void serve_until(std::uint32_t end) {
    if (next_layer_ < end) mailboxes_.note_launch();
    for (; next_layer_ < end; ++next_layer_) serve(next_layer_);
  }

  /// Throws if the device, which has finished, gave up on the last layers.
  void end_pass() {
    head_start_.end_pass();
    reader_.end_pass();
    if (mailboxes_.has_stalled()) throw Stalled{};
    longest_rest_ = left_after(longest_rest_, 1);  // Or rare stalls would add up.
  }

  /// Follows a pass that failed, once the device is idle. Makes the copies that the books count on and the device has
  /// not made.
  void abandon_pass() {
    if (mailboxes_.has_stalled()) rest_ = longest_rest_ = std::max<std::uint64_t>(2 * longest_rest_, 4);
    reader_.end_pass();
    if (ordered_.layer && mailboxes_.has_dropped_orders_of(*ordered_.layer)) {
      for (const ExpertJob& job : ordered_.jobs) {
        const ExpertSlots& slots = books_.cache.slots(job.id);
        if (const std::optional<ExpertId> loser = job.written_back)
          write_back_expert(device_, books_.experts[*loser], {slots.vram, books_.cache.slots(*loser).ram});
        if (slots.vram != nullptr)
          upload_expert(device_, books_.experts[job.id], {slots.vram, reader_.slot_of(job.id)});
      }
      device_.finish(Queue::copy);
    }
    if (ordered_.layer) books_.cache.start_turn();  // So that the cache has no turn to abandon.
    static constexpr std::uint32_t undecided = 0;
    device_.upload(Queue::compute, reinterpret_cast<std::byte*>(verdict()), std::as_bytes(std::span{&undecided, 1}));
  }

 private:
  /// The device copies 16 bytes at a time, and a loser's slices out of the very places that the winner's go into.
  bool can_copy_in_words() const {
    std::map<SlotSize, const Expert*> first_of_size;
    const auto bytes = [](const Slice& slice) { return slice.extent.bytes; };
    for (const Expert& expert : books_.experts.all) {
      if (!std::ranges::equal(expert, *first_of_size.emplace(slot_size(expert), &expert).first->second, {}, bytes,
                              bytes))
        return false;
      if (std::ranges::any_of(
              expert, [](const Slice& slice) { return slice.extent.offset % ExpertExchange::copied_together != 0; }))
        return false;
    }
    return shape_.width % Operand::group == 0 && shape_.hidden % Operand::group == 0 && slot_bytes_ >> 32 == 0;
  }

  std::uint32_t* verdict() const { return memory_.on_device<std::uint32_t>(memory_.layout.verdict); }

  SliceAddresses reached_in_ram(ExpertId id) const {
    std::byte* const slot = reader_.slot_of(id);
    return slices_in_ram(books_.experts[id],
                         slot == books_.cache.slots(id).ram ? ram_on_device_ + (slot - ram_) : device_.reach(slot));
  }

  void serve(std::uint32_t layer) {
    const std::span likely = head_start_.plan(layer, sharing_);
    const auto await_choices = [&] {
      head_start_.start_copies();
      books_.cache.prepare_turn(layer);
      mailboxes_.await_post(layer, choices_);
    };
    const bool has_cpu = sharing_.cpu_share > 0;
    has_cpu ? share_.expect(layer, specs_[layer], likely, std::cref(await_choices)) : await_choices();

    std::span<const ExpertJob> misses;
    std::size_t in_ram = 0;
    const auto decide = [&] {
      misses = start_turn(layer);
      in_ram = misses.size() - std::ranges::count(misses, Way::read, &ExpertJob::way);
    };
    const auto answer = [&] {
      read_ahead_.end_pause();
      reader_.start(layer, misses.subspan(in_ram));
      order_some(layer, misses, 0, in_ram);
      if (in_ram == misses.size()) read_ahead_.fill_pause(layer, false);
    };
    if (has_cpu && misses_in_ram(layer)) {
      share_.prepare(std::cref(decide));
      share_.compute(misses, choices_, std::cref(answer));
      mailboxes_.announce_results(layer);
    } else {
      decide();
      answer();
    }
    if (in_ram == misses.size()) return;
    reader_.finish();
    order_some(layer, misses, in_ram, misses.size());
    read_ahead_.fill_pause(layer, true);
  }

  bool misses_in_ram(std::uint32_t layer) const {
    return std::ranges::any_of(choices_, [&](const Choice& choice) {
      const auto [vram, ram] = books_.cache.slots(layer * shape_.experts + choice.expert);
      return vram == nullptr && ram != nullptr;
    });
  }

  /// Returns its misses, ordered by Way.
  std::span<const ExpertJob> start_turn(std::uint32_t layer) {
    ordered_ = {};
    sharing_.for_link = head_start_.likely();
    const std::span jobs = books_.jobs.make(layer, choices_, sharing_, books_.cache, books_.traffic);
    return {std::ranges::upper_bound(jobs, Way::in_place, {}, &ExpertJob::way), jobs.end()};
  }

  void order_some(std::uint32_t layer, std::span<const ExpertJob> misses, std::size_t first, std::size_t end) {
    for (std::size_t index = first; index < end; ++index) order(layer, misses[index], index);
    if (end == misses.size()) ordered_ = {layer, misses};
  }

  /// Each choice of the expert gets an order, and the first of them has the copies.
  void order(std::uint32_t layer, const ExpertJob& job, std::size_t place_in_ring) {
    using Help = CpuHelp::Kind;
    std::byte* const cached = books_.cache.slots(job.id).vram;
    const Help help = job.way == Way::split ? Help::gate_up : job.way == Way::computed ? Help::all : Help::none;
    const auto early = help != Help::all ? head_start_.arrived(job.id) : EarlyCopy::Arrival{};
    const ExpertOrder shared{
        .slot = cached != nullptr       ? cached
                : early.slot != nullptr ? early.slot
                                        : &rings_.device[place_in_ring * slot_bytes_],
        .help = {.kind = help, .first_column = help == Help::none ? shape_.hidden : job.copied_rows}};
    ExpertOrder next = shared;
    next.early_slot = early.slot;
    next.is_cached = cached != nullptr;
    next.loser = job.loser.value_or(ExpertOrder::nobody);
    const SliceAddresses from = reached_in_ram(job.id);
    const SliceAddresses back = job.written_back ? reached_in_ram(*job.written_back) : SliceAddresses{};
    const auto padded = [](std::uint64_t bytes) {
      return static_cast<std::uint32_t>(round_up(bytes, ExpertExchange::copied_together));
    };
    for (std::size_t slice = 0; slice < from.size(); ++slice) {
      const std::uint32_t bytes = padded(copied_bytes(books_.experts, job, slice));
      next.copies[slice] = {from[slice], back[slice], bytes, std::min(padded(early.bytes[slice]), bytes)};
    }
    std::uint16_t cpu_row = job.first_cpu_row;
    for (std::uint32_t choice = 0; choice < choices_.size(); ++choice) {
      if (choices_[choice].expert != job.id % shape_.experts) continue;
      next.help.row = cpu_row++;
      mailboxes_.order(layer, choice, std::exchange(next, shared));
    }
  }

  /// The last turn, if all its orders were written.
  struct Ordered {
    std::optional<std::uint32_t> layer;
    std::span<const ExpertJob> jobs;
  };

  ExpertBooks books_;
  const ExpertShape& shape_;
  ExpertRings rings_;
  const MixtureMemory& memory_;
  CpuExperts cpu_;
  Device& device_;
  Mailboxes mailboxes_;
  std::byte* ram_;
  std::byte* ram_on_device_;
  // By layer, since a recorded pass does not give them again. Their rows may be another's.
  std::vector<MixtureSpec> specs_;
  std::uint64_t slot_bytes_;
  HeadStart head_start_;
  CpuShare share_;
  MissReader reader_;
  ReadAhead read_ahead_;
  std::uint64_t most_choices_ = 0;
  std::uint64_t rest_ = 0;  // In passes.
  std::uint64_t longest_rest_ = 0;
  Sharing sharing_;
  std::uint32_t next_layer_ = 0;
  Ordered ordered_;
  std::vector<Choice> choices_;
};

}  // namespace ntx::detail
