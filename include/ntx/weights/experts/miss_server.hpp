// The host's side of an ExpertExchange. It follows the device from layer to layer, keeps the cache's books, orders the
// copies that misses need, and computes the CPU's share.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ntx/weights/experts/cpu_experts.hpp"
#include "ntx/weights/experts/early_copy.hpp"
#include "ntx/weights/experts/jobs.hpp"
#include "ntx/weights/experts/mailboxes.hpp"

namespace ntx::detail {

class MissServer {
 public:
  /// Misses that get no slot of the cache pass through `ring`.
  MissServer(const ExpertBooks& books, const ExpertStore& store, std::span<std::byte> ring, const MixtureMemory& memory,
             const CpuExperts& cpu, Device& device)
      : books_{books},
        shape_{books.experts.shape},
        ring_{ring},
        memory_{memory},
        cpu_{cpu},
        device_{device},
        mailboxes_{memory, device},
        ram_{store.pinned_ram()},
        ram_on_device_{device.reach(ram_)},
        specs_(shape_.layers),
        slot_bytes_{slot_size(books.experts.all).vram},
        early_copy_{books.experts, spare_slots(), device} {
    if (ram_ != nullptr && memory.host.reachable() && can_copy_in_words())
      most_choices_ = std::min<std::uint64_t>(ring.size() / slot_bytes_, ExpertExchange::most_choices);
    choices_.reserve(most_choices_);
    groups_.reserve(most_choices_);
    source_rows_.reserve(most_choices_);
  }

  /// After a stall it rests, each time for longer: under a debugger or a profiler, every pass would stall.
  bool takes_pass(std::uint32_t rows) {
    if (rest_ == 0) return rows * shape_.used <= most_choices_;
    --rest_;
    return false;
  }

  /// The device is idle.
  void start_pass(std::uint32_t rows, double cpu_share) {
    choices_.resize(std::size_t{rows} * shape_.used);
    // Kernels copy more slowly than the engine with which the link was measured.
    constexpr double link_part = 0.8;
    const double share = cpu_share / (cpu_share + link_part * (1 - cpu_share));
    // A lone row misses so few experts that splitting each is as good a balance, if the CPU is the faster side.
    sharing_ = {share, rows == 1 && share > 0.5};
    next_layer_ = 0;
    ordered_ = {};
    early_copy_.start_pass();
    mailboxes_.clear(shape_.layers, rows * shape_.used);
  }

  /// If not, the pass needs no launch for the experts that have arrived.
  bool may_copy_whole() const { return !sharing_.cpu_expands_all; }

  RoutingPost post_for(std::uint32_t layer, const MixtureSpec& spec) {
    specs_[layer] = spec;
    return {mailboxes_.post_on_device(layer), spec.input.in,
            sharing_.cpu_share > 0 ? mailboxes_.reach(cpu_.inputs(0).data) : nullptr, verdict()};
  }

  /// A pass of one row has one for each layer but the first.
  RoutingPost post_for_guess(std::uint32_t layer) const { return {mailboxes_.guess_on_device(layer)}; }

  /// Fills in all but the lists of groups and the device's activations.
  void prepare(std::uint32_t layer, ExpertExchange& exchange) const {
    const Expert& typical = books_.experts.of_layer(layer).front();
    const SliceAddresses slices = slices_in_vram(typical, ring_.data());
    for (std::size_t i = 0; i < slices.size(); ++i) {
      exchange.offsets[i] = static_cast<std::uint32_t>(slices[i] - ring_.data());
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
    early_copy_.end_pass();
    if (mailboxes_.has_stalled()) throw Stalled{};
  }

  /// Follows a pass that failed, once the device is idle. Makes the copies that the books count on and the device has
  /// not made.
  void abandon_pass() {
    if (mailboxes_.has_stalled()) rest_ = longest_rest_ = std::max<std::uint64_t>(2 * longest_rest_, 4);
    if (ordered_.layer && mailboxes_.has_dropped_orders_of(*ordered_.layer)) {
      for (const ExpertJob& job : ordered_.jobs) {
        const ExpertSlots& slots = books_.cache.slots(job.id);
        if (const std::optional<ExpertId> loser = job.written_back)
          write_back_expert(device_, books_.experts[*loser], {slots.vram, books_.cache.slots(*loser).ram});
        if (slots.vram != nullptr) upload_expert(device_, books_.experts[job.id], slots);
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
      if (std::ranges::any_of(expert, [](const Slice& slice) { return slice.extent.offset % 16 != 0; })) return false;
    }
    return shape_.width % Operand::group == 0 && shape_.hidden % Operand::group == 0 && slot_bytes_ >> 32 == 0;
  }

  /// Those after the ones that a lone row's misses can take.
  std::span<std::byte> spare_slots() const {
    if (ring_.size() < (shape_.used + EarlyCopy::slots) * slot_bytes_) return {};
    return ring_.subspan(shape_.used * slot_bytes_, EarlyCopy::slots * slot_bytes_);
  }

  std::uint32_t* verdict() const { return memory_.on_device<std::uint32_t>(memory_.layout.verdict); }

  SliceAddresses reached_in_ram(ExpertId id) const {
    return slices_in_ram(books_.experts[id], ram_on_device_ + (books_.cache.slots(id).ram - ram_));
  }

  /// While the device works towards the layer's router, the CPU and the link get a head start on a likely miss.
  void serve(std::uint32_t layer) {
    const std::optional<ExpertId> guess = guess_a_miss(layer);
    const auto answer = [&] {
      if (guess) early_copy_.start(*guess, books_.cache.slots(*guess).ram);
      answer_post(layer);
    };
    if (guess && sharing_.cpu_share > 0) {
      const RowGroup group = group_in_ram(*guess).of_rows(0, 1);
      const ExpertStep step = cpu_.step(specs_[layer], books_.experts[*guess], {&group, 1, 1}, nullptr, 0, 1);
      cpu_.partner->cpu().fetch_during(step.input, step.expansion, std::cref(answer));
    } else {
      answer();
    }
    if (!groups_.empty()) compute_share(layer);
  }

  /// The first of the guessed choices that lies in RAM. Nothing if the real ones have come.
  std::optional<ExpertId> guess_a_miss(std::uint32_t layer) {
    if (layer == 0 || choices_.size() > shape_.used || mailboxes_.has_post(layer)) return std::nullopt;
    mailboxes_.await_guess(layer, choices_);
    for (const Choice& guess : choices_) {
      const ExpertId id = layer * shape_.experts + guess.expert;
      // One that the last turn has evicted may still be on its way there.
      if (books_.cache.slots(id).vram == nullptr && !books_.cache.is_held(id)) return id;
    }
    return std::nullopt;
  }

  RowGroup group_in_ram(ExpertId id) const {
    const auto [gate, up, down] = slices_in_ram(books_.experts[id], books_.cache.slots(id).ram);
    return {.weights = {gate, up, down}, .expert = static_cast<std::uint16_t>(id % shape_.experts)};
  }

  void answer_post(std::uint32_t layer) {
    books_.cache.prepare_turn(layer);
    mailboxes_.await_post(layer, choices_);
    ordered_ = {};
    const std::span jobs = books_.jobs.make(layer, choices_, sharing_, books_.cache, books_.traffic);
    const std::span misses{std::ranges::upper_bound(jobs, Way::in_place, {}, &ExpertJob::way), jobs.end()};
    groups_.clear();
    source_rows_.clear();
    for (std::size_t index = 0; index < misses.size(); ++index) order(layer, misses[index], index);
    ordered_ = {layer, misses};
  }

  void compute_share(std::uint32_t layer) {
    const std::span<const ExpertJob> misses = ordered_.jobs;
    const auto count = static_cast<std::uint32_t>(groups_.size());
    ExpertStep step = cpu_.step(specs_[layer], books_.experts[misses.front().id], {groups_.data(), count, 1},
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
    std::byte* const vram = books_.cache.slots(job.id).vram;
    const auto expert = static_cast<std::uint16_t>(job.id % shape_.experts);
    const auto early = vram == nullptr && job.way != Way::computed ? early_copy_.take(job.id) : EarlyCopy::Arrival{};
    const ExpertOrder shared{.slot = vram != nullptr         ? vram
                                     : early.slot != nullptr ? early.slot
                                                             : &ring_[place_in_ring * slot_bytes_],
                             .help = job.way == Way::copied  ? Help::none
                                     : job.way == Way::split ? Help::gate_up
                                                             : Help::all};
    ExpertOrder next = shared;
    next.is_cached = vram != nullptr;
    next.loser = job.loser.value_or(ExpertOrder::nobody);
    if (job.way == Way::copied || next.is_cached) std::ranges::copy(reached_in_ram(job.id), next.uploads);
    if (job.way == Way::split) next.uploads[down_slice] = reached_in_ram(job.id)[down_slice];
    if (early.bytes == books_.experts[job.id][down_slice].extent.bytes) {
      next.uploads[down_slice] = nullptr;
    } else {
      next.down_bytes_there = early.bytes;
    }
    if (job.written_back) std::ranges::copy(reached_in_ram(*job.written_back), next.write_backs);
    if (job.way != Way::copied)
      groups_.push_back(group_in_ram(job.id).of_rows(static_cast<std::uint32_t>(source_rows_.size()), job.rows));
    for (std::uint32_t choice = 0; choice < choices_.size(); ++choice) {
      if (choices_[choice].expert != expert) continue;
      next.cpu_row = static_cast<std::uint8_t>(source_rows_.size());
      if (job.way != Way::copied) source_rows_.push_back(choice / shape_.used);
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
  std::span<std::byte> ring_;
  const MixtureMemory& memory_;
  CpuExperts cpu_;
  Device& device_;
  Mailboxes mailboxes_;
  std::byte* ram_;
  std::byte* ram_on_device_;
  std::vector<MixtureSpec> specs_;  // By layer, since a recorded pass does not give them again.
  std::uint64_t slot_bytes_;
  EarlyCopy early_copy_;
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
