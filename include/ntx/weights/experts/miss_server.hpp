// The host's side of an ExpertExchange. It follows the device from layer to layer, keeps the cache's books, orders the
// reads and copies that misses need, and computes the CPU's share.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "ntx/weights/experts/cpu_share.hpp"
#include "ntx/weights/experts/orders.hpp"
#include "ntx/weights/experts/read_ahead.hpp"

namespace ntx::detail {

/// The rows that a server has of each turn: all, or a micro-batch's.
enum class TurnPart : std::uint8_t { all, first, second };

class MissServer {
 public:
  MissServer(const ExpertBooks& books, const ExpertStore& store, const ExpertRings& rings, const MixtureMemory& memory,
             const CpuExperts& cpu, Reader& io, Device& device, TurnPart part)
      : books_{books},
        shape_{books.experts.shape},
        memory_{memory},
        cpu_{cpu},
        device_{device},
        part_{part},
        mailboxes_{memory, device},
        specs_(shape_.layers),
        // Beside another micro-batch's copies, early ones only delay those.
        head_start_{books, mailboxes_, part == TurnPart::all ? rings.device : std::span<std::byte>{}, device},
        share_{books.experts, books.cache, cpu},
        reader_{books, rings.staging, io, device},
        read_ahead_{books, mailboxes_, reader_},
        orders_{books, store, rings.device, mailboxes_, reader_, device} {
    if (memory.host.reachable() && (!books.cache.uses_disk() || rings.reaches_staging))
      most_choices_ = std::min<std::uint64_t>(orders_.most_misses(), ExpertExchange::most_choices);
    choices_.reserve(most_choices_);
  }

  /// As OrderWriter's.
  void borrow_from(MissServer& lender) { orders_.borrow_from(lender.orders_); }

  /// Ask once for each pass.
  bool takes_pass(std::uint32_t rows, double disk_speed) {
    const std::uint64_t choices = std::uint64_t{rows} * shape_.used;
    return choices <= most_choices_ && (!books_.cache.uses_disk() || reader_.suits(choices, disk_speed));
  }

  /// The device is idle.
  void start_pass(std::uint32_t rows, double cpu_share, double disk_speed) {
    choices_.resize(std::size_t{rows} * shape_.used);
    sharing_ = {cpu_share, true, part_ == TurnPart::all};
    next_layer_ = 0;
    progress_ = Progress::none;
    orders_.start_turn();
    head_start_.start_pass(rows);
    share_.start_pass(rows);
    reader_.start_pass();
    read_ahead_.start_pass(rows, disk_speed);
    mailboxes_.clear(shape_.layers, rows * shape_.used);
  }

  RoutingPost post_for(std::uint32_t layer, const MixtureSpec& spec) {
    specs_[layer] = spec;
    return {mailboxes_.post_on_device(layer), spec.input.in,
            has_cpu() ? mailboxes_.reach(cpu_.inputs(0).data) : nullptr, mailboxes_.copied_on_device(layer), verdict()};
  }

  std::uint32_t layers_guessed(std::uint32_t layer) const { return read_ahead_.layers_guessed(layer); }
  RoutingPost post_for_guess(std::uint32_t layer, std::uint32_t lead) const {
    return {mailboxes_.guess_on_device(layer, lead)};
  }

  /// Fills in all but the lists of groups and the device's activations.
  void prepare(std::uint32_t layer, ExpertExchange& exchange) const {
    orders_.address(layer, exchange);
    exchange.verdict = verdict();
    exchange.relayed_orders = memory_.on_device<std::uint64_t>(memory_.layout.relayed_orders);
    mailboxes_.address(layer, exchange);
    if (!has_cpu()) return;
    exchange.cpu_gate_up = cpu_.gate_up(exchange.choices);
    exchange.cpu_results = cpu_.results(exchange.choices);
    for (Activations* rows : {&exchange.cpu_gate_up, &exchange.cpu_results}) rows->data = mailboxes_.reach(rows->data);
  }

  /// Follows the launch of the layers that are to be served next.
  void note_launch() { mailboxes_.note_launch(); }
  /// Serves the layers before `end` that it has not served yet. This thread may do chores while the CPU computes.
  void serve_until(std::uint32_t end, const CpuShare::Chore& chore = {}) {
    for (; next_layer_ < end; ++next_layer_) serve(chore);
  }

  /// A chore for the other micro-batch's server: a step towards the next layer's products, if that has been routed.
  bool get_ahead() {
    if (next_layer_ == shape_.layers || progress_ == Progress::normed || !mailboxes_.has_post(next_layer_))
      return false;
    if (progress_ == Progress::decided) {
      if (!mailboxes_.has_inputs(next_layer_, static_cast<std::uint32_t>(choices_.size() / shape_.used))) return false;
      if (!misses_.empty()) share_.prepare_alone();
      progress_ = Progress::normed;
      return true;
    }
    head_start_.plan(next_layer_, sharing_);
    mailboxes_.await_post(next_layer_, choices_);
    share_.start_layer(next_layer_, specs_[next_layer_]);
    decide();
    return true;
  }

  /// Throws if the device, which has finished, gave up on the last layers.
  void end_pass() {
    head_start_.end_pass();
    reader_.end_pass();
    if (mailboxes_.has_stalled()) throw Stalled{};
  }

  bool has_stalled() const { return mailboxes_.has_stalled(); }
  /// Follows a pass that failed, once the device is idle.
  void abandon_pass() {
    reader_.end_pass();
    orders_.make_up_for_stall();
    // The cache is to keep a turn that is complete. A micro-batch cannot tell whether the other has completed its part.
    if (orders_.has_written_all() && part_ == TurnPart::all) books_.cache.start_turn();
    static constexpr std::uint32_t undecided = 0;
    device_.upload(Queue::compute, reinterpret_cast<std::byte*>(verdict()), std::as_bytes(std::span{&undecided, 1}));
  }

 private:
  /// With the next layer.
  enum class Progress : std::uint8_t { none, decided, normed };

  bool has_cpu() const { return sharing_.cpu_share > 0; }
  std::uint32_t* verdict() const { return memory_.on_device<std::uint32_t>(memory_.layout.verdict); }

  void serve(const CpuShare::Chore& chore) {
    const std::uint32_t layer = next_layer_;
    if (progress_ == Progress::none) await_choices();
    const auto catch_up = [&] {
      if (progress_ == Progress::none) decide();
    };
    if (has_cpu() && (progress_ == Progress::none ? misses_in_ram() : !misses_.empty())) {
      const auto arrive = [&](std::uint32_t row) { mailboxes_.await_input(layer, row); };
      if (progress_ != Progress::normed) share_.prepare(std::cref(arrive), std::cref(catch_up));
      bool has_answered = false;
      const auto answer_first = [&] {
        if (std::exchange(has_answered, true)) return chore && chore();
        answer();
        return true;
      };
      share_.compute(misses_, choices_, std::cref(answer_first));
      mailboxes_.announce_results(layer);
    } else {
      catch_up();
      answer();
    }
    progress_ = Progress::none;
    if (in_ram_ == misses_.size()) return;
    reader_.finish();
    orders_.write(layer, choices_, misses_, in_ram_, misses_.size(), head_start_);
    read_ahead_.fill_pause(layer, true);
  }

  void await_choices() {
    const std::span likely = head_start_.plan(next_layer_, sharing_);
    const auto await = [&] {
      head_start_.start_copies();
      if (part_ != TurnPart::second) books_.cache.prepare_turn(next_layer_);
      mailboxes_.await_post(next_layer_, choices_);
    };
    if (!has_cpu()) return await();
    share_.start_layer(next_layer_, specs_[next_layer_]);
    share_.expect(likely, std::cref(await));
  }

  bool misses_in_ram() const {
    return std::ranges::any_of(choices_, [&](const Choice& choice) {
      const auto [vram, ram] = books_.cache.slots(next_layer_ * shape_.experts + choice.expert);
      return vram == nullptr && ram != nullptr;
    });
  }

  void decide() {
    orders_.start_turn();
    if (part_ != TurnPart::second) books_.cache.start_turn();
    sharing_.for_link = head_start_.likely();
    sharing_.carried = orders_.borrowed_bytes(choices_);
    const std::span jobs = books_.jobs.make(next_layer_, choices_, sharing_, books_.cache, books_.traffic);
    misses_ = {std::ranges::upper_bound(jobs, Way::in_place, {}, &ExpertJob::way), jobs.end()};
    in_ram_ = misses_.size() - std::ranges::count(misses_, Way::read, &ExpertJob::way);
    progress_ = Progress::decided;
  }

  /// Starts the reads from disk, and sees to the other misses.
  void answer() {
    read_ahead_.end_pause();
    reader_.start(next_layer_, misses_.subspan(in_ram_));
    orders_.write(next_layer_, choices_, misses_, 0, in_ram_, head_start_);
    if (in_ram_ == misses_.size()) read_ahead_.fill_pause(next_layer_, false);
  }

  ExpertBooks books_;
  const ExpertShape& shape_;
  const MixtureMemory& memory_;
  CpuExperts cpu_;
  Device& device_;
  TurnPart part_;
  Mailboxes mailboxes_;
  // By layer, since a recorded pass does not give them again. Their rows may be another's.
  std::vector<MixtureSpec> specs_;
  HeadStart head_start_;
  CpuShare share_;
  MissReader reader_;
  ReadAhead read_ahead_;
  OrderWriter orders_;
  std::uint64_t most_choices_ = 0;
  Sharing sharing_;
  std::uint32_t next_layer_ = 0;
  // Of that layer.
  Progress progress_ = Progress::none;
  std::vector<Choice> choices_;
  std::span<const ExpertJob> misses_;  // Ordered by Way.
  std::size_t in_ram_ = 0;             // The first so many of those.
};

}  // namespace ntx::detail
