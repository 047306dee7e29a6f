// The host's side of an ExpertExchange. It follows the device from layer to layer, keeps the cache's books, orders the
// reads and copies that misses need, and computes the CPU's share.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ntx/weights/experts/cpu_experts.hpp"
#include "ntx/weights/experts/head_start.hpp"
#include "ntx/weights/experts/jobs.hpp"
#include "ntx/weights/experts/mailboxes.hpp"
#include "ntx/weights/experts/miss_reader.hpp"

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
        head_start_{books, mailboxes_, rings.device, cpu, device},
        reader_{books, rings.staging, io, device} {
    if (ram_ != nullptr && memory.host.reachable() && can_copy_in_words())
      most_choices_ = std::min<std::uint64_t>(rings.device.size() / slot_bytes_, ExpertExchange::most_choices);
    if (books.cache.uses_disk() && !rings.reaches_staging) most_choices_ = 0;
    choices_.reserve(most_choices_);
    groups_.reserve(most_choices_);
    source_rows_.reserve(most_choices_);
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
  void start_pass(std::uint32_t rows, double cpu_share) {
    choices_.resize(std::size_t{rows} * shape_.used);
    // Splitting every miss balances well enough, unless the CPU is clearly the slower side. It spares each layer the
    // launch for experts that were copied whole.
    constexpr double least_share = 0.45;
    sharing_ = {cpu_share, cpu_share >= least_share};
    next_layer_ = 0;
    ordered_ = {};
    head_start_.start_pass(rows, sharing_);
    mailboxes_.clear(shape_.layers, rows * shape_.used);
  }

  /// If not, the pass needs no launch for the experts that have arrived.
  bool may_copy_whole() const { return !sharing_.cpu_expands_all || books_.cache.uses_disk(); }

  RoutingPost post_for(std::uint32_t layer, const MixtureSpec& spec) {
    specs_[layer] = spec;
    return {mailboxes_.post_on_device(layer), spec.input.in,
            sharing_.cpu_share > 0 ? mailboxes_.reach(cpu_.inputs(0).data) : nullptr, verdict()};
  }

  /// There is one for each layer but the first.
  RoutingPost post_for_guess(std::uint32_t layer) const { return {mailboxes_.guess_on_device(layer)}; }

  /// Fills in all but the lists of groups and the device's activations.
  void prepare(std::uint32_t layer, ExpertExchange& exchange) const {
    const Expert& typical = books_.experts.of_layer(layer).front();
    const SliceAddresses slices = slices_in_vram(typical, rings_.device.data());
    for (std::size_t i = 0; i < slices.size(); ++i) {
      exchange.offsets[i] = static_cast<std::uint32_t>(slices[i] - rings_.device.data());
      exchange.bytes[i] = static_cast<std::uint32_t>(typical[i].extent.bytes);
    }
    exchange.verdict = verdict();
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
    if (mailboxes_.has_stalled()) throw Stalled{};
    longest_rest_ = left_after(longest_rest_, 1);  // Or rare stalls would add up.
  }

  /// Follows a pass that failed, once the device is idle. Makes the copies that the books count on and the device has
  /// not made.
  void abandon_pass() {
    if (mailboxes_.has_stalled()) rest_ = longest_rest_ = std::max<std::uint64_t>(2 * longest_rest_, 4);
    reader_.abandon();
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
    std::byte* const own = books_.cache.slots(id).ram;
    return slices_in_ram(books_.experts[id],
                         own != nullptr ? ram_on_device_ + (own - ram_) : device_.reach(reader_.slot_of(id)));
  }

  void serve(std::uint32_t layer) {
    std::span<const ExpertJob> misses;
    std::size_t in_ram = 0;
    const auto answer = [&] {
      misses = await_misses(layer);
      in_ram = misses.size() - std::ranges::count(misses, Way::read, &ExpertJob::way);
      reader_.start(misses.subspan(in_ram));
      order_some(layer, misses, 0, in_ram);
    };
    head_start_.run(layer, specs_[layer], std::cref(answer));
    if (in_ram == misses.size()) prefetch(layer + 1);
    if (!groups_.empty()) compute_share(layer, misses);
    if (in_ram == misses.size()) return;
    reader_.finish();
    order_some(layer, misses, in_ram, misses.size());
    prefetch(layer + 1);
  }

  /// Starts the layer's turn. The result is ordered by Way.
  std::span<const ExpertJob> await_misses(std::uint32_t layer) {
    books_.cache.prepare_turn(layer);
    mailboxes_.await_post(layer, choices_);
    ordered_ = {};
    groups_.clear();
    source_rows_.clear();
    sharing_.for_link = head_start_.for_link();
    const std::span jobs = books_.jobs.make(layer, choices_, sharing_, books_.cache, books_.traffic);
    return {std::ranges::upper_bound(jobs, Way::in_place, {}, &ExpertJob::way), jobs.end()};
  }

  void order_some(std::uint32_t layer, std::span<const ExpertJob> misses, std::size_t first, std::size_t end) {
    for (std::size_t index = first; index < end; ++index) order(layer, misses[index], index);
    if (end == misses.size()) ordered_ = {layer, misses};
  }

  /// Beside a turn's own reads, these would only delay those.
  void prefetch(std::uint32_t layer) {
    if (!books_.cache.can_reserve() || choices_.size() > shape_.used || layer == shape_.layers) return;
    std::array<Choice, Routing::most_used> room;
    const std::span guesses = std::span{room}.first(shape_.used);
    mailboxes_.await_guess(layer, guesses);
    reader_.prefetch(layer, guesses);
  }

  void compute_share(std::uint32_t layer, std::span<const ExpertJob> misses) {
    const auto count = static_cast<std::uint32_t>(groups_.size());
    ExpertStep step = cpu_.step(specs_[layer], books_.experts.of_layer(layer).front(), {groups_.data(), count, 1},
                                source_rows_.data(), 0, static_cast<std::uint32_t>(source_rows_.size()));
    HostDevice& cpu = cpu_.partner->cpu();
    cpu.multiply_beside(step.input, step.expansion, {});
    if (const auto whole = static_cast<std::uint32_t>(std::ranges::count(misses, Way::computed, &ExpertJob::way))) {
      step.hidden.grouping = {groups_.data() + (count - whole), whole, 1};
      step.contract(cpu);
    }
    mailboxes_.announce_results(layer);
  }

  /// Each choice of the expert gets an order, and the first of them has the copies.
  void order(std::uint32_t layer, const ExpertJob& job, std::size_t place_in_ring) {
    using Help = ExpertOrder::Help;
    const auto [vram, ram] = books_.cache.slots(job.id);
    const Help help = job.way == Way::split ? Help::gate_up : job.way == Way::computed ? Help::all : Help::none;
    const auto early = help != Help::all ? head_start_.arrived(job.id) : ExpertOrder::Early{};
    const ExpertOrder shared{.slot = vram != nullptr         ? vram
                                     : early.slot != nullptr ? early.slot
                                                             : &rings_.device[place_in_ring * slot_bytes_],
                             .help = help};
    ExpertOrder next = shared;
    next.early = early;
    next.is_cached = vram != nullptr;
    next.loser = job.loser.value_or(ExpertOrder::nobody);
    if (help == Help::none || next.is_cached) std::ranges::copy(reached_in_ram(job.id), next.uploads);
    if (help == Help::gate_up) next.uploads[down_slice] = reached_in_ram(job.id)[down_slice];
    if (job.written_back) std::ranges::copy(reached_in_ram(*job.written_back), next.write_backs);
    if (help != Help::none)
      groups_.push_back(
          group_in_ram(books_.experts, job.id, ram).of_rows(static_cast<std::uint32_t>(source_rows_.size()), job.rows));
    for (std::uint32_t choice = 0; choice < choices_.size(); ++choice) {
      if (choices_[choice].expert != job.id % shape_.experts) continue;
      next.cpu_row = static_cast<std::uint8_t>(source_rows_.size());
      if (help != Help::none) source_rows_.push_back(choice / shape_.used);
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
  std::vector<MixtureSpec> specs_;  // By layer, since a recorded pass does not give them again.
  std::uint64_t slot_bytes_;
  HeadStart head_start_;
  MissReader reader_;
  std::uint64_t most_choices_ = 0;
  std::uint64_t rest_ = 0;  // In passes.
  std::uint64_t longest_rest_ = 0;
  Sharing sharing_;
  std::uint32_t next_layer_ = 0;
  Ordered ordered_;
  std::vector<Choice> choices_;
  std::vector<RowGroup> groups_;  // The CPU's.
  std::vector<std::uint32_t> source_rows_;
};

}  // namespace ntx::detail
