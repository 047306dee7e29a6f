#include "lone_products.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "fetch.hpp"

namespace ntx::detail::cpu {
namespace {

// A worker that shares its core can lose it with empty hands only between two tasks.
constexpr std::uint32_t task_units = 2 * Unclaimed::largest_claim;
constexpr std::uint32_t fetched_together = 4;  // Units.
// More would push the first out of the caches.
constexpr std::uint64_t most_fetched_bytes = mib(16);

}  // namespace

/// One call of multiply(). Its first step is the work, and its second the sequel.
class LoneProducts::Job {
 public:
  Job(LoneProducts& owner, const Operand& operand, const LoneWork& work, const LoneSequel& sequel,
      const std::function<void()>& fill_sequel)
      : set_{owner.set_},
        progress_{std::span{owner.progress_}.first(owner.pool_.in_use())},
        operands_{operand, sequel.operand},
        slices_{{{work, threads()}, {sequel.work, threads()}}},
        needed_{work.parts.first(sequel.work.parts.size())},
        fill_sequel_{fill_sequel},
        is_filled_{needed_.empty()} {
    for (unsigned thread = 0; thread < threads(); ++thread) {
      for (const unsigned step : {0U, 1U}) {
        const std::uint32_t own = slices_[step].units_of(thread);
        unclaimed({thread, step}).reset(own);
        units_ += own;
      }
    }
    std::size_t columns = 0;
    for (const LonePart& part : needed_) columns += work.products.front().out.width - part.first_column;
    awaited_columns_.store(columns * work.products.size(), std::memory_order_relaxed);
  }

  /// A task ends early only once everything is claimed, so there are enough of them.
  std::size_t tasks() const { return threads() + units_ / task_units; }

  /// Between its claims, the calling thread does chores while `do_chore` finds any.
  template <class Chore>
  void run_task(unsigned thread, const Chore& do_chore) {
    // A worker that a larger job has left awake may join in too, and owns nothing.
    std::optional<Queue> queue = thread < threads() ? Queue{thread, 0} : next_for(thread);
    for (std::uint32_t done = 0; queue && done < task_units;) {
      // A chore that began after the last claim would hold up the results.
      if (thread == 0 && unclaimed(*queue).size() > 0 && do_chore()) continue;
      const bool is_owner = queue->owner == thread;
      const Units units = unclaimed(*queue).claim(is_owner);
      multiply(*queue, units);
      done += units.size();
      if (!is_owner || units.size() == 0) queue = next_for(thread);
    }
  }

 private:
  struct Queue {
    unsigned owner;
    unsigned step;
  };

  unsigned threads() const { return static_cast<unsigned>(progress_.size()); }
  Unclaimed& unclaimed(Queue queue) const { return progress_[queue.owner].unclaimed[queue.step]; }
  bool is_filled() const { return is_filled_.load(std::memory_order_acquire); }

  /// Whoever ends the needed parts fills the sequel's operand. The others are still busy with the remaining parts.
  void multiply(Queue queue, Units units) {
    slices_[queue.step].for_each(queue.owner, units, [&](const LonePart& part, const Product& product) {
      const Task task{operands_[queue.step].part(RowGroup{}.of_rows(part.input_row, 1)), product};
      if (queue.step > 0 || &part >= needed_.data() + needed_.size()) return multiply_task(set_, task);
      try {
        multiply_task(set_, task);
      } catch (...) {
        is_filled_.store(true, std::memory_order_release);  // Or the other threads would wait for ever.
        throw;
      }
      if (awaited_columns_.fetch_sub(product.out.width, std::memory_order_acq_rel) == product.out.width)
        run_and_flag(fill_sequel_, is_filled_);
    });
  }

  /// For a thread without units of its own in the first step. It waits only for units that another thread has claimed.
  std::optional<Queue> next_for(unsigned thread) const {
    if (!is_filled()) {
      if (const std::optional<Queue> queue = most_behind(thread, 1)) return queue;
      spin_until([&] { return is_filled(); });
    }
    if (thread < threads() && unclaimed({thread, 1}).size() > 0) return Queue{thread, 1};
    return most_behind(thread, 2);
  }

  /// Among the first `steps`. Each thread starts looking elsewhere, so that ties scatter them.
  std::optional<Queue> most_behind(unsigned thread, unsigned steps) const {
    std::optional<Queue> found;
    std::uint32_t most = 0;
    for (unsigned distance = 0; distance < threads(); ++distance) {
      for (Queue queue{(thread + distance) % threads(), 0}; queue.step < steps; ++queue.step) {
        const std::uint32_t left = unclaimed(queue).size();
        if (left <= most) continue;
        most = left;
        found = queue;
      }
    }
    return found;
  }

  const InstructionSet& set_;
  std::span<Progress> progress_;
  std::array<Operand, 2> operands_;
  std::array<Slices, 2> slices_;
  std::span<const LonePart> needed_;
  const std::function<void()>& fill_sequel_;
  std::size_t units_ = 0;
  std::atomic<bool> is_filled_;
  alignas(64) std::atomic<std::size_t> awaited_columns_{0};
};

void LoneProducts::expect(const LoneWork& likely) {
  likely_ = likely;
  if (likely.parts.empty()) return;
  for (Progress& own : progress_) own.fetched = 0;
}

void LoneProducts::work_ahead(std::size_t count, const std::function<void(std::size_t)>& first,
                              const std::function<void()>& meanwhile) {
  const std::size_t tasks = count + (likely_.parts.empty() ? 0 : pool_.in_use() - 1);
  if (tasks == 0) return meanwhile();
  alignas(64) std::atomic<bool> stop{false};
  pool_.for_each(
      tasks, [&](std::size_t index, unsigned thread) { index < count ? first(index) : fetch(thread, stop); },
      [&] { run_and_flag(meanwhile, stop); });
}

void LoneProducts::fetch(unsigned thread, const std::atomic<bool>& stop) {
  if (stop.load(std::memory_order_relaxed)) return;
  const Slices slices{likely_, pool_.in_use()};
  const auto most = static_cast<std::uint32_t>(most_fetched_bytes / unit_bytes / pool_.in_use());
  const std::uint32_t end = std::min(slices.units_of(thread), most);
  for (std::uint32_t& done = progress_[thread].fetched; done < end; done += fetched_together) {
    slices.for_each(thread, {done, done + fetched_together}, [&](const LonePart& /*part*/, const Product& product) {
      fetch_until(stop, weights_of(product, likely_.width));
    });
    if (stop.load(std::memory_order_relaxed)) return;
  }
}

void LoneProducts::multiply(const Operand& operand, const LoneWork& work, const LoneSequel& sequel,
                            const std::function<void()>& fill_sequel, const std::function<bool()>& chore) {
  Job job{*this, operand, work, sequel, fill_sequel};
  // The pool goes on with its tasks after an exception, but a chore that was left half done must not be taken up again.
  bool has_chores = static_cast<bool>(chore);
  const auto do_chore = [&] {
    if (!std::exchange(has_chores, false)) return false;
    const bool did = chore();
    has_chores = true;
    return did;
  };
  pool_.for_each(
      job.tasks(), [&](std::size_t /*index*/, unsigned thread) { job.run_task(thread, do_chore); },
      std::cref(do_chore));
}

}  // namespace ntx::detail::cpu
