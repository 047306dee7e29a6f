// One drive at work: cuts runs of sectors into commands, keeps its queue full, and recovers when it stalls.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ntx/io/nvme/controller.hpp"
#include "ntx/io/nvme/submitter.hpp"
#include "ntx/io/pending_reads.hpp"

namespace ntx::detail::nvme {

/// Consecutive sectors.
struct Run {
  const Identity* space = nullptr;
  std::uint64_t start = 0;  ///< In bytes, from the start of the namespace.
  std::span<std::byte> into;
  std::size_t owner = 0;
  bool retried = false;
};

/// One thread at a time may use it.
class Drive {
 public:
  /// Hears of each part of a run, when the drive is done with its memory. `failure` is empty if it was read.
  using Report = std::function<void(const Run& part, const std::string& failure)>;

  // Reads go through these unless their buffer is registered.
  static constexpr std::size_t bounces = 32;
  static constexpr std::size_t bounce_bytes = kib(128);
  static constexpr std::uint64_t most_ram = bounces * bounce_bytes + Controller::most_ram;

  Drive(std::unique_ptr<Port> port, const std::string& name, double timeout_seconds, bool gpu_driven)
      : port_{std::move(port)},
        timeout_{timeout_seconds},
        bounce_{*port_, bounces * bounce_bytes, Access::drive_writes},
        controller_{*port_, name, timeout_seconds},
        slots_(controller_.depth() - 1) {
    for (std::size_t index = 0; index < bounces; ++index) free_bounces_.push_back(index * bounce_bytes);
    submitter_ = std::make_unique<HostSubmitter>(controller_.queue());
    if (gpu_driven) hand_to_gpu();
  }

  Identity identify(std::uint32_t space) { return controller_.identify(space); }
  bool busy() const { return outstanding_ > 0 || !backlog_.empty(); }

  std::string describe() const {
    return concat(slots_.size(), " commands of up to ", format_size(controller_.most_bytes()), " at once",
                  on_gpu_ ? ", submitted by the GPU" : "",
                  gpu_obstacle_.empty() ? "" : "; the CPU submits them, since " + gpu_obstacle_,
                  copy_cause_.empty() ? "" : "; reads are copied (" + copy_cause_ + ")");
  }

  void add_buffer(std::span<std::byte> buffer) {
    try {
      windows_.emplace_back(*port_, buffer, Access::drive_writes);
      copy_cause_.clear();
    } catch (const IoError& error) {
      copy_cause_ = error.what();
    }
  }
  void remove_buffer(std::span<std::byte> buffer) {
    windows_.remove_if([&](const Window& window) { return window.memory().data() == buffer.data(); });
  }

  void add(const Run& run) { backlog_.push_back(run); }

  /// Returns whether anything ended.
  bool step(const Report& report) {
    if (!dead_.empty()) return fail_backlog(report, dead_);
    if (!busy()) return false;
    fill_slots();
    done_.clear();
    try {
      const double now = clock_.seconds();
      submitter_->exchange(fresh_, done_);
      for (const Completion& completion : done_) complete(completion, report);
      if (done_.empty()) check_progress(now);
    } catch (const Error& error) {
      recover(error.what(), report);
      return true;
    }
    return !done_.empty();
  }

 private:
  struct Slot {
    Run part;
    std::optional<std::size_t> bounce;
    double started = 0;
  };

  void hand_to_gpu() {
    // A GPU that drives a display ends a kernel that runs for long.
    constexpr double longest_kernel = 2;
    try {
      submitter_ = make_gpu_submitter(
          {controller_.queue(), controller_.queue_memory(), port_->on_pci(), std::min(timeout_, longest_kernel)});
      on_gpu_ = true;
    } catch (const DeviceError& error) {
      gpu_obstacle_ = error.what();
    }
  }

  void fill_slots() {
    fresh_.clear();
    for (std::size_t id = 0; id < slots_.size() && !backlog_.empty(); ++id) {
      if (!slots_[id].part.into.empty()) continue;
      Run& run = backlog_.front();
      const auto window =
          std::ranges::find_if(windows_, [&](const Window& one) { return lies_within(run.into, one.memory()); });
      const bool direct = window != windows_.end();
      if (!direct && free_bounces_.empty()) return;
      const auto bytes = static_cast<std::uint32_t>(
          std::min<std::size_t>({run.into.size(), controller_.most_bytes(), direct ? run.into.size() : bounce_bytes}));
      Slot& slot = slots_[id] = {
          {run.space, run.start, run.into.first(bytes), run.owner, run.retried}, std::nullopt, clock_.seconds()};
      if (!direct) {
        slot.bounce = free_bounces_.back();
        free_bounces_.pop_back();
      }
      const std::uint32_t sector = run.space->sector_bytes;
      fresh_.push_back({run.start / sector,
                        slot.bounce ? bounce_.address(*slot.bounce) : window->address_of(run.into.data()),
                        run.space->space, bytes / sector, bytes, static_cast<std::uint16_t>(id)});
      ++outstanding_;
      run.start += bytes;
      run.into = run.into.subspan(bytes);
      if (run.into.empty()) backlog_.pop_front();
    }
  }

  Run release(Slot& slot) {
    if (slot.bounce) free_bounces_.push_back(*slot.bounce);
    --outstanding_;
    return std::exchange(slot, {}).part;
  }

  void complete(const Completion& completion, const Report& report) {
    if (completion.id >= slots_.size() || slots_[completion.id].part.into.empty())
      throw controller_.error("it completed a command that was not given");
    Slot& slot = slots_[completion.id];
    std::string failure;
    if (completion.status != 0) {
      const std::uint32_t sector = slot.part.space->sector_bytes;
      failure = controller_
                    .error(concat("sectors ", slot.part.start / sector, " to ",
                                  (slot.part.start + slot.part.into.size()) / sector - 1, ": ",
                                  describe_status(completion.status)))
                    .what();
    } else if (slot.bounce) {
      std::memcpy(slot.part.into.data(), bounce_.as<std::byte>() + *slot.bounce, slot.part.into.size());
    }
    report(release(slot), failure);
  }

  /// `now` is from before the last poll. Reading a register stalls the CPU, so that waits for a command to be slow.
  void check_progress(double now) const {
    double waited = 0;
    for (const Slot& slot : slots_) waited = std::max(waited, slot.part.into.empty() ? 0 : now - slot.started);
    if (const char* const cause = waited > 0.05 ? controller_.fault() : nullptr) throw controller_.error(cause);
    if (waited > timeout_) throw controller_.error(concat("a read took more than ", timeout_, " s"));
  }

  /// The reads in flight get one more try on a fresh controller, from the CPU. If any has had that, all fail.
  void recover(const std::string& cause, const Report& report) {
    controller_.halt();
    submitter_.reset();
    if (std::exchange(on_gpu_, false)) gpu_obstacle_ = cause;
    bool hopeless = false;
    for (Slot& slot : slots_) {
      if (!slot.part.into.empty()) hopeless |= std::exchange(backlog_.emplace_front(release(slot)).retried, true);
    }
    if (hopeless) fail_backlog(report, cause);
    try {
      controller_.start();
      submitter_ = std::make_unique<HostSubmitter>(controller_.queue());
    } catch (const Error& error) {
      controller_.halt();
      dead_ = concat(cause, "; then ", error.what());
    }
  }

  bool fail_backlog(const Report& report, const std::string& cause) {
    const std::deque<Run> runs = std::exchange(backlog_, {});
    for (const Run& run : runs) report(run, cause);
    return !runs.empty();
  }

  // The controller comes after the memory that it writes to, so that it stops first.
  std::unique_ptr<Port> port_;
  double timeout_;
  DmaBuffer bounce_;
  std::list<Window> windows_;
  Controller controller_;
  std::unique_ptr<Submitter> submitter_;
  bool on_gpu_ = false;
  std::string gpu_obstacle_;
  std::string copy_cause_;
  std::string dead_;  // Why it could not be started again.

  Stopwatch clock_;
  std::deque<Run> backlog_;
  std::vector<Slot> slots_;  // By command id.
  std::size_t outstanding_ = 0;
  std::vector<std::size_t> free_bounces_;
  std::vector<Transfer> fresh_;
  std::vector<Completion> done_;
};

}  // namespace ntx::detail::nvme
