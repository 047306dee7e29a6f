#include "lone_products.hpp"

#include <algorithm>
#include <utility>

#include "fetch.hpp"
#include "tasks.hpp"

namespace ntx::detail::cpu {
namespace {

constexpr std::uint64_t unit_bytes = kib(8);
// A worker that shares its core can lose it with empty hands only between two tasks.
constexpr std::uint32_t task_units = 64;
constexpr std::uint32_t fetched_together = 4;  // Units.
// More would push the first out of the caches.
constexpr std::uint64_t most_fetched_bytes = mib(16);

struct Units {
  static Units unpack(std::uint64_t word) {
    return {static_cast<std::uint32_t>(word), static_cast<std::uint32_t>(word >> 32)};
  }
  std::uint64_t packed() const { return std::uint64_t{end} << 32 | first; }
  std::uint32_t size() const { return end - first; }

  std::uint32_t first = 0;
  std::uint32_t end = 0;
};

/// Cuts the work into units of a few matrix rows. Each thread's are numbered from 0, through all the parts.
class Slices {
 public:
  Slices(const LoneWork& work, unsigned threads) : work_{work}, first_owner_{threads > 1 ? 1U : 0U} {
    owners_ = threads - first_owner_;
    const std::uint64_t row_bytes = work.products.front().format->layout.bytes(work.width);
    unit_rows_ = static_cast<std::uint32_t>(round_up(ceil_div(unit_bytes, row_bytes), 4));
  }

  std::uint32_t units_of(unsigned thread) const {
    std::uint32_t units = 0;
    for (const LonePart& part : work_.parts) units += slice_of(part, thread).size();
    return units;
  }

  /// Calls `use` with the part and the product for each stretch of some of a thread's units.
  template <class Use>
  void for_each(unsigned thread, Units wanted, const Use& use) const {
    std::uint32_t before = 0;
    for (auto part = work_.parts.begin(); part != work_.parts.end() && before < wanted.end; ++part) {
      const Units slice = slice_of(*part, thread);
      const std::uint32_t each = units_a_product(*part);
      const std::uint32_t end = std::min(slice.first + (wanted.end - before), slice.end);
      for (std::uint32_t first = slice.first + (std::max(wanted.first, before) - before); first < end;) {
        const std::uint32_t count = std::min(end - first, each - first % each);
        const Product whole = product_of_group(work_.products[first / each], part->group);
        use(*part, some_rows(whole, work_.width, part->first_column + first % each * unit_rows_, count * unit_rows_));
        first += count;
      }
      before += slice.size();
    }
  }

 private:
  std::uint32_t units_a_product(const LonePart& part) const {
    return static_cast<std::uint32_t>(ceil_div(work_.products.front().out.width - part.first_column, unit_rows_));
  }
  /// Among the part's units, which run through its products.
  Units slice_of(const LonePart& part, unsigned thread) const {
    if (thread - first_owner_ >= owners_) return {};
    const auto all = static_cast<std::uint32_t>(work_.products.size()) * units_a_product(part);
    return {all * (thread - first_owner_) / owners_, all * (thread - first_owner_ + 1) / owners_};
  }

  const LoneWork& work_;
  unsigned first_owner_;
  unsigned owners_ = 0;
  std::uint32_t unit_rows_ = 0;
};

/// Takes a part of what is left: its owner from the start, and any other thread from the end.
Units claim(std::atomic<std::uint64_t>& unclaimed, bool is_owner) {
  for (std::uint64_t word = unclaimed.load(std::memory_order_relaxed);;) {
    const Units left = Units::unpack(word);
    if (left.size() == 0) return {};
    const std::uint32_t count = std::clamp(left.size() / (is_owner ? 3 : 6), 1U, task_units / 2);
    const std::uint32_t cut = is_owner ? left.first + count : left.end - count;
    const Units front{left.first, cut};
    const Units back{cut, left.end};
    if (unclaimed.compare_exchange_weak(word, (is_owner ? back : front).packed(), std::memory_order_relaxed))
      return is_owner ? front : back;
  }
}

}  // namespace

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

void LoneProducts::multiply(const Operand& operand, const LoneWork& work, const std::function<bool()>& chore) {
  const unsigned threads = pool_.in_use();
  const Slices slices{work, threads};
  std::size_t all = 0;
  for (unsigned thread = 0; thread < threads; ++thread) {
    const Units own{0, slices.units_of(thread)};
    progress_[thread].unclaimed.store(own.packed(), std::memory_order_relaxed);
    all += own.size();
  }
  const auto left_of = [&](unsigned owner) {
    return Units::unpack(progress_[owner].unclaimed.load(std::memory_order_relaxed));
  };
  // It looks at every owner, since a worker that a larger job has left awake may join in too.
  const auto most_behind = [&](unsigned thread) {
    Units most;
    unsigned found = thread;
    for (unsigned step = 0; step < threads; ++step) {
      const unsigned other = (thread + step) % threads;
      const Units left = left_of(other);
      if (left.size() <= most.size()) continue;
      most = left;
      found = other;
    }
    return found;
  };
  // The pool goes on with its tasks after an exception, but a chore that was left half done must not be taken up again.
  bool has_chores = static_cast<bool>(chore);
  const auto do_chore = [&] {
    if (!std::exchange(has_chores, false)) return false;
    const bool did = chore();
    has_chores = true;
    return did;
  };
  // A task ends early only once everything is claimed, so there are enough of them.
  const auto task = [&](std::size_t /*index*/, unsigned thread) {
    unsigned owner = thread;
    for (std::uint32_t done = 0; done < task_units;) {
      // A chore that began after the last claim would hold up the results.
      if (thread == 0 && left_of(owner).size() > 0 && do_chore()) continue;
      const Units units = claim(progress_[owner].unclaimed, owner == thread);
      slices.for_each(owner, units, [&](const LonePart& part, const Product& product) {
        multiply_task(set_, {operand.part(RowGroup{}.of_rows(part.input_row, 1)), product});
      });
      done += units.size();
      if (owner == thread && units.size() > 0) continue;
      owner = most_behind(thread);
      if (owner == thread) return;
    }
  };
  pool_.for_each(threads + all / task_units, task, std::cref(do_chore));
}

}  // namespace ntx::detail::cpu
