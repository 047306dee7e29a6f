#include "fetch.hpp"

#include <algorithm>
#include <limits>
#include <memory>

namespace ntx::detail::cpu {
namespace {

constexpr std::uint64_t least_piece_bytes = kib(64);
// Of more, the wait fetches too little to make up for the coarse pieces.
constexpr std::uint64_t most_bytes = mib(16);

}  // namespace

// It goes through four parts side by side, as the kernels do.
void fetch_until(const std::atomic<bool>& stop, const Task& task) {
  constexpr std::size_t line = 64;
  const std::size_t quarter = weight_bytes(task.operand, {&task.product, 1}) / 4;
  for (std::size_t offset = 0; offset < quarter && !stop.load(std::memory_order_relaxed); offset += line) {
    for (std::size_t part = 0; part < 4; ++part)
      __builtin_prefetch(task.product.weights + part * quarter + offset, 0, 2);
  }
}

void run_and_flag(const std::function<void()>& work, std::atomic<bool>& done) {
  const auto set = [](std::atomic<bool>* flag) { flag->store(true, std::memory_order_release); };
  const std::unique_ptr<std::atomic<bool>, decltype(set)> setting{&done};
  if (work) work();
}

void FetchedGroups::fetch_during(ThreadPool& pool, const Operand& operand, std::span<const Product> products,
                                 const std::function<void()>& meanwhile) {
  const std::uint64_t group_bytes = weight_bytes(operand, products);
  count_ = std::min<std::uint64_t>({operand.grouping.count, first_weights_.size(), most_bytes / group_bytes});
  if (count_ == 0) return meanwhile();
  for (std::uint32_t i = 0; i < count_; ++i)
    first_weights_[i] = operand.grouping.groups[i].weights[products.front().slice];
  // Each product's last piece may be short.
  const std::uint64_t whole_pieces = (std::numeric_limits<Pieces>::digits - 1) / count_ - products.size();
  piece_bytes_ = std::max(least_piece_bytes, ceil_div(group_bytes, whole_pieces));
  Operand some = operand;
  some.grouping.count = count_;
  const Tasks pieces = cut_into_pieces(some, products);
  pieces_a_group_ = pieces.size() / count_;
  std::ranges::fill(of_threads_, 0);
  struct {
    alignas(64) std::atomic<bool> stop{false};
    alignas(64) std::atomic<std::size_t> next{0};
  } shared;
  const auto fetch = [&](std::size_t /*index*/, unsigned thread) {
    while (!shared.stop.load(std::memory_order_relaxed)) {
      const std::size_t index = shared.next.fetch_add(1, std::memory_order_relaxed);
      if (index >= pieces.size()) return;
      of_threads_[thread] |= Pieces{1} << index;
      fetch_until(shared.stop, pieces[index]);
    }
  };
  pool.for_each(pool.in_use() - 1, fetch, [&] { run_and_flag(meanwhile, shared.stop); });
}

FetchedGroups::Found FetchedGroups::find_in(const Operand& operand, std::span<const Product> products) const {
  Found found;
  if (!operand.grouped() || operand.rows_a_matrix() > 1) return found;
  const std::span groups{operand.grouping.groups,
                         std::min<std::size_t>(operand.grouping.count, std::numeric_limits<GroupSet>::digits)};
  for (std::uint32_t i = 0; i < count_; ++i) {
    const auto group = std::ranges::find(groups, first_weights_[i],
                                         [&](const RowGroup& one) { return one.weights[products.front().slice]; });
    if (group == groups.end()) continue;
    found.places |= GroupSet{1} << (group - groups.begin());
    found.pieces |= ((Pieces{1} << pieces_a_group_) - 1) << (i * pieces_a_group_);
    found.groups[i] = *group;
  }
  return found;
}

}  // namespace ntx::detail::cpu
