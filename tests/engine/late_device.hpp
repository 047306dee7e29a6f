// A stand-in for a GPU: memory of its own, and queues that do their work late, at random.
#pragma once

#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "late_exchange.hpp"
#include "late_inputs.hpp"
#include "late_overlap.hpp"
#include "ntx/device/delta_net.hpp"
#include "ntx/device/device.hpp"
#include "ntx/device/format_kernels.hpp"
#include "ntx/device/row_operation.hpp"

namespace ntx::test {

enum class Pinning { everything, only_anonymous, nothing };

/// The CPU does the arithmetic. Work runs only when something waits for it or a die says so, so a missing wait or a
/// buffer that is reused too soon gives wrong bytes.
class LateDevice final : public detail::Device {
  using Queue = detail::Queue;
  using Operand = detail::Operand;
  using Task = LateTask;

 public:
  explicit LateDevice(unsigned seed, Pinning pinning = Pinning::everything) : pinning_{pinning}, random_{seed} {
    info_.own_memory = true;
    info_.recipe_rows = 1;
    info_.tiles_groups = true;
    info_.free_memory = std::uint64_t{1} << 34;
  }

  std::uint64_t allocated() const { return allocated_; }
  /// Counts from 0.
  void refuse_pin(int number) { refused_pin_ = number; }
  /// As WSL2 does.
  void limit_pinning(std::size_t bytes, bool is_known = false) {
    pin_limit_ = bytes;
    info_.limits_pinning = is_known;
  }
  std::size_t pinned_bytes() const {
    std::size_t bytes = 0;
    for (const auto& [start, size] : *pinned_) bytes += size;
    return bytes;
  }
  /// Uploads on the copy queue then overtake the compute queue whenever they may.
  void hurry_uploads() { hurries_ = true; }
  void delay_inputs() { late_inputs_.emplace(); }
  int pins() const { return pins_; }
  int exchanges() const { return exchanges_; }
  int stalled_overlaps() const { return stalled_overlaps_; }
  int overlaps() const { return overlaps_; }
  int recordings() const { return recordings_; }
  int resumed_copies() const { return resumed_copies_; }
  int chained_drafts() const { return chained_drafts_; }
  /// Of its first product.
  std::string_view first_format() const { return first_format_; }
  int stalls() const { return stalls_; }
  /// One in so many of its waits for the host then runs out, before the host has answered or just after.
  void stall_once_in(unsigned waits) { stall_odds_ = waits; }

  /// Whether it has taken orders whose results the CPU has yet to announce.
  bool awaits_results() const { return collecting_ && !collecting_->has_results(); }
  /// As far as it can without the host. For a test with one thread, which may be in the device's own work.
  void go_on() {
    if (is_running_) return;
    const std::scoped_lock lock{mutex_};
    is_prodded_ = true;
    run_to(end_of(Queue::compute), true);
    is_prodded_ = false;
  }

  const detail::DeviceInfo& info() const override { return info_; }
  void attach() override {}

  detail::DeviceMemory allocate(std::size_t bytes) override {
    const std::shared_ptr<std::byte> memory = cpu_->allocate(bytes);
    std::memset(memory.get(), 0xff, bytes);  // NaN, in every format.
    (*regions_)[memory.get()] = bytes;
    allocated_ += bytes;
    // A region that outlived its memory would hide the one that gets those addresses next.
    return {memory.get(), [regions = regions_, kept = memory](std::byte* start) mutable {
              regions->erase(start);
              kept.reset();
            }};
  }

  detail::Pin pin(std::span<const std::byte> memory, detail::HostMemory kind) override {
    const bool allowed =
        kind == detail::HostMemory::anonymous ? pinning_ != Pinning::nothing : pinning_ == Pinning::everything;
    if (pins_++ == refused_pin_ || !allowed || pinned_bytes() + memory.size() > pin_limit_) return nullptr;
    if (overlapping_pin(memory) != pinned_->end()) throw std::logic_error{"a page is pinned twice"};
    (*pinned_)[memory.data()] = memory.size();
    return {memory.data(), [pinned = pinned_](const std::byte* start) { pinned->erase(start); }};
  }

  std::unique_ptr<detail::Event> make_event() override { return std::make_unique<LateEvent>(*this); }

  void upload(Queue queue, std::byte* to, std::span<const std::byte> from) override {
    require_own(to, from.size());
    if (const auto pin = overlapping_pin(from);
        pin != pinned_->end() && (from.data() < pin->first || from.data() + from.size() > pin->first + pin->second))
      throw std::logic_error{"a copy is partly from pinned memory"};
    push(queue, [=] { std::memcpy(to, from.data(), from.size()); });
    if (hurries_ && queue == Queue::copy) finish(queue);
  }
  void copy_back(std::byte* to, std::span<const std::byte> from) override {
    require_own(from.data(), from.size());
    push(Queue::copy, [=] { std::memcpy(to, from.data(), from.size()); });
  }
  void download(std::byte* to, std::size_t to_stride, const std::byte* from, std::size_t from_stride, std::size_t bytes,
                std::size_t rows) override {
    require_own(from, (rows - 1) * from_stride + bytes);
    push(Queue::compute, [=, this] { cpu_->download(to, to_stride, from, from_stride, bytes, rows); });
  }
  void finish(Queue queue) override {
    const std::scoped_lock lock{mutex_};
    run_to(end_of(queue));
    if (late_inputs_ && queue == Queue::compute) late_inputs_->finish();
  }

  void decode(const detail::FormatKernels& format, const std::byte* blocks, const detail::Activations& out) override {
    require_own(blocks, 1);
    push(Queue::compute, [=, this, &format] { cpu_->decode(format, blocks, out); });
  }
  void normalize(const detail::Normalization& normalization, const Operand& out) override {
    push(Queue::compute, [=, this] { cpu_->normalize(normalization, out); });
  }
  void attend(const detail::Attention& attention, const Operand& out) override {
    push(Queue::compute, [=, this] { cpu_->attend(attention, out); });
  }
  void run_delta_net(const detail::DeltaNet& net, const Operand& out) override {
    push(Queue::compute, [=, this] { cpu_->run_delta_net(net, out); });
  }
  void apply(const detail::RowOperation& operation) override {
    chained_drafts_ += std::holds_alternative<detail::DraftChoice>(operation.which) ? 1 : 0;
    push(Queue::compute, [=, this] { cpu_->apply(operation); });
  }
  void apply_glu(const detail::Gating& gating, const Operand& out) override {
    push(Queue::compute, [=, this] { cpu_->apply_glu(gating, out); });
  }
  void rank(const detail::Ranking& ranking) override {
    const auto best = std::as_bytes(std::span{ranking.best, std::size_t{ranking.logits.rows} * ranking.count});
    if (overlapping_pin(best) == pinned_->end()) require_own(best.data(), best.size());
    push(Queue::compute, [=, this] { cpu_->rank(ranking); });
  }
  void shortlist(const detail::Shortlisting& op) override {
    require_own(op.matrix, std::size_t{op.end} * op.row_bytes);
    require_own(op.copies, std::size_t{op.signs.groups} * op.row_bytes);
    push(Queue::compute, [=, this] { cpu_->shortlist(op); });
  }
  void multiply(const Operand& operand, std::span<const detail::Product> products) override {
    if (first_format_.empty() && !products.empty()) first_format_ = products.front().format->layout.name;
    push(Queue::compute, [=, this, kept = std::vector(products.begin(), products.end())] {
      Operand own = operand;
      std::vector groups(operand.grouping.groups, operand.grouping.groups + operand.grouping.count);
      std::erase_if(groups, [&](const detail::RowGroup& group) { return group.weights[kept[0].slice] == nullptr; });
      if (operand.grouped()) {
        require_own(reinterpret_cast<const std::byte*>(operand.grouping.groups), sizeof(detail::RowGroup));
        if (groups.empty()) return;
        own.grouping = {groups.data(), static_cast<std::uint32_t>(groups.size()), operand.grouping.tile_rows};
      }
      for (const detail::Product& product : kept) require_own_weights(own, product);
      cpu_->multiply(cpu_->fill(own), kept);
    });
  }
  void route(const detail::Routing& routing) override {
    push(Queue::compute, [=, this] {
      detail::Routing own = routing;
      if (late_inputs_) own.post = late_inputs_->send(routing.post);
      cpu_->route(own);
    });
  }
  void mix(const detail::Mixing& mixing) override {
    push(Queue::compute, [=, this] { cpu_->mix(mixing); });
  }
  void exchange(const detail::ExpertExchange& exchange) override {
    const LateExchange late{exchange};
    push(Queue::compute, [this] { ++exchanges_; });
    await_host(
        exchange, [late] { return late.has_orders(); },
        [late, this](bool in_time) {
          late.take_orders(in_time, resumed_copies_);
          if (!late.has_results()) collecting_ = late;
        });
  }
  void collect(const detail::ExpertExchange& exchange) override {
    const LateExchange late{exchange};
    push(Queue::compute, [late] { late.copy_the_rest(); });
    await_host(
        exchange, [late] { return late.has_results(); },
        [late, this](bool in_time) {
          late.collect(in_time);
          if (!awaits_results()) collecting_.reset();
        });
  }
  void overlap(const std::function<void()>& work) override {
    overlap_ = std::make_shared<LateOverlap>();
    work();
    const std::shared_ptr both = std::move(overlap_);
    const auto finish = [this, both] {
      ++overlaps_;
      both->finish(random_);
    };
    push(Queue::compute, finish, [this, both] { return both->advance(random_); });
  }
  void switch_compute_queue(unsigned index) override { overlap_->switch_to(index); }
  std::function<void()> record(std::function<void()> work) override {
    ++recordings_;
    std::vector<Task>& recorded = recording_.emplace();
    work();
    std::vector<Task> tasks = std::move(recorded);
    recording_.reset();
    return [this, all = std::move(tasks)] {
      for (const Task& task : all) push(Queue::compute, task.run, task.can_start);
    };
  }
  void hand_over(std::span<const detail::Handover> handovers) override {
    push(Queue::compute, [this, kept = std::vector(handovers.begin(), handovers.end())] { cpu_->hand_over(kept); });
  }
  void sweep(std::span<std::byte> memory) override {
    push(Queue::compute, [=, this] { cpu_->sweep(memory); });
  }

 private:
  void await_host(const detail::ExpertExchange& exchange, const std::function<bool()>& has_come,
                  const std::function<void(bool)>& stage) {
    const auto run = [=, this, stall = exchange.stall, overlaps = overlap_ != nullptr] {
      const bool had_stalled = *stall != 0;
      stage(has_come() && !runs_out());
      if (had_stalled || *stall == 0) return;
      ++stalls_;
      stalled_overlaps_ += overlaps ? 1 : 0;
    };
    push(Queue::compute, run, [=, this] { return has_come() || (!is_prodded_ && runs_out()); });
  }

  struct Point {
    Queue queue = Queue::compute;
    std::uint64_t tasks = 0;
  };

  struct Tasks {
    std::deque<Task> waiting;
    std::uint64_t done = 0;
  };

  class LateEvent final : public detail::Event {
   public:
    explicit LateEvent(LateDevice& device) : device_{device} {}
    void record(Queue queue) override {
      const std::scoped_lock lock{device_.mutex_};
      point_ = device_.end_of(queue);
      if (device_.overlap_) in_overlap_ = device_.overlap_->end();
    }
    void hold(Queue queue) override {
      if (device_.overlap_) return device_.overlap_->hold(in_overlap_);
      device_.push(queue, [&device = device_, point = point_] { device.run_to(point); });
    }
    void wait() override {
      const std::scoped_lock lock{device_.mutex_};
      device_.run_to(point_);
    }
    bool reached() override {
      const std::scoped_lock lock{device_.mutex_};
      if (device_.random_() % 16 == 0) device_.run_to(point_, true);
      return device_.tasks(point_.queue).done >= point_.tasks;
    }

   private:
    LateDevice& device_;
    Point point_;
    LateOverlap::Point in_overlap_;
  };

  Tasks& tasks(Queue queue) { return queues_[static_cast<std::size_t>(queue)]; }
  Point end_of(Queue queue) { return {queue, tasks(queue).done + tasks(queue).waiting.size()}; }

  using Regions = std::map<const std::byte*, std::size_t>;
  Regions::const_iterator overlapping_pin(std::span<const std::byte> memory) const {
    auto after = pinned_->lower_bound(memory.data() + memory.size());
    if (after == pinned_->begin()) return pinned_->end();
    --after;
    return after->first + after->second > memory.data() ? after : pinned_->end();
  }

  bool runs_out() { return stall_odds_ > 0 && random_() % stall_odds_ == 0; }

  void push(Queue queue, std::function<void()> run, std::function<bool()> can_start = {}) {
    const std::scoped_lock lock{mutex_};
    if (overlap_) return overlap_->push({std::move(run), std::move(can_start)});
    if (recording_) return recording_->push_back({std::move(run), std::move(can_start)});
    tasks(queue).waiting.push_back({std::move(run), std::move(can_start)});
    if (random_() % 8 != 0) return;
    const Queue chosen = random_() % 2 == 0 ? Queue::compute : Queue::copy;
    run_to({chosen, tasks(chosen).done + random_() % (tasks(chosen).waiting.size() + 1)}, true);
  }

  /// A host that blocks cannot answer, so unless it is `patient` the device's waits run out.
  void run_to(Point point, bool patient = false) {
    const bool was_running = std::exchange(is_running_, true);
    for (Tasks& queue = tasks(point.queue); queue.done < point.tasks; ++queue.done) {
      const Task& task = queue.waiting.front();
      if (patient && task.can_start && !task.can_start()) break;
      task.run();
      queue.waiting.pop_front();
    }
    is_running_ = was_running;
  }

  void require_own(const std::byte* address, std::size_t bytes) const {
    const auto next = regions_->upper_bound(address);
    if (next == regions_->begin() || address + bytes > std::prev(next)->first + std::prev(next)->second) {
      throw std::logic_error{"the device was given memory that is not its own"};
    }
  }

  void require_own_weights(const Operand& operand, const detail::Product& product) const {
    if (!operand.grouped()) return require_own(product.weights, 1);
    const auto [groups, count, tile_rows, matrix_rows] = operand.grouping;
    for (const detail::RowGroup& group : std::span{groups, count}) {
      require_own(group.weights[product.slice], 1);
      if (group.rows > 1 && group.first_row % detail::RowGroup::tile_alignment + group.rows > tile_rows)
        throw std::logic_error{"a group does not fit its tile"};
    }
  }

  std::unique_ptr<detail::Device> cpu_ = detail::make_cpu_device(1);
  detail::DeviceInfo info_ = cpu_->info();
  Pinning pinning_;
  int refused_pin_ = -1;
  std::size_t pin_limit_ = SIZE_MAX;
  std::shared_ptr<Regions> pinned_ = std::make_shared<Regions>();
  int pins_ = 0;
  int exchanges_ = 0;
  int overlaps_ = 0;
  std::shared_ptr<LateOverlap> overlap_;  // That is being given.
  std::optional<LateExchange> collecting_;
  std::optional<LateInputs> late_inputs_;
  bool is_running_ = false;
  bool is_prodded_ = false;
  int stalled_overlaps_ = 0;
  int recordings_ = 0;
  bool hurries_ = false;
  int resumed_copies_ = 0;
  int chained_drafts_ = 0;
  std::string_view first_format_;
  int stalls_ = 0;
  unsigned stall_odds_ = 0;
  std::optional<std::vector<Task>> recording_;
  std::shared_ptr<Regions> regions_ = std::make_shared<Regions>();
  std::uint64_t allocated_ = 0;
  std::mutex mutex_;
  std::mt19937 random_;
  std::array<Tasks, 2> queues_;
};

}  // namespace ntx::test
