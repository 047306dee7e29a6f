#include "fetch.hpp"

#include <algorithm>
#include <limits>
#include <memory>

namespace ntx::detail::cpu {
namespace {

constexpr std::uint64_t least_piece_bytes = kib(64);
// Of a larger group the wait fetches too little to make up for its coarse pieces.
constexpr std::uint64_t most_group_bytes = mib(16);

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

void FetchedGroup::fetch_during(ThreadPool& pool, const Operand& operand, std::span<const Product> products,
                                const std::function<void()>& meanwhile) {
  first_weights_ = nullptr;
  if (weight_bytes(operand, products) > most_group_bytes) return meanwhile();
  first_weights_ = operand.grouping.groups->weights[products.front().slice];
  std::ranges::fill(of_threads_, 0);
  const Tasks pieces = cut_into_pieces(operand, products);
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

std::optional<std::uint32_t> FetchedGroup::find_in(const Operand& operand, std::span<const Product> products) const {
  if (first_weights_ == nullptr || !operand.grouped() || operand.rows_a_matrix() > 1) return std::nullopt;
  for (std::uint32_t index = 0; index < operand.grouping.count; ++index) {
    if (operand.grouping.groups[index].weights[products.front().slice] == first_weights_) return index;
  }
  return std::nullopt;
}

Tasks FetchedGroup::cut_into_pieces(const Operand& operand, std::span<const Product> products) {
  // Each product's last piece may be short.
  const std::uint64_t whole_pieces = std::numeric_limits<Pieces>::digits - 1 - products.size();
  return {operand, products, std::max(least_piece_bytes, ceil_div(weight_bytes(operand, products), whole_pieces))};
}

}  // namespace ntx::detail::cpu
