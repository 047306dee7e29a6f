#include "attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kv_cache.hpp"
#include "ntx/core/bytes.hpp"

namespace ntx::detail::cpu {
namespace {

constexpr std::uint32_t most_heads_per_task = 8;
constexpr std::uint32_t halves_per_line = 64 / sizeof(Half);

float norm_factor(const Attention& attention, const float* head) {
  const std::uint32_t size = attention.shape.head_size;
  // Sizes are even, and two sums halve the chain of additions.
  std::array<double, 2> squares{};
  for (std::uint32_t i = 0; i < size; i += 2) {
    squares[0] += double{head[i]} * head[i];
    squares[1] += double{head[i + 1]} * head[i + 1];
  }
  return static_cast<float>(1 / std::sqrt((squares[0] + squares[1]) / size + attention.norms.epsilon));
}

/// `weights` may be null, for no norm.
void normalize(const Attention& attention, const float* weights, float* head) {
  if (weights == nullptr) return;
  const float factor = norm_factor(attention, head);
  for (std::uint32_t i = 0; i < attention.shape.head_size; ++i) head[i] *= factor * weights[i];
}

void rotate(const Attention& attention, std::uint32_t row, float* head) {
  const std::uint32_t pairs = attention.shape.rotated_pairs;
  const bool adjacent = attention.shape.pairing == RopePairing::adjacent;
  for (std::uint32_t pair = 0; pair < pairs; ++pair) {
    const Rotation rotation = attention.rotations[std::size_t{row} * pairs + pair];
    float& first = head[adjacent ? 2 * pair : pair];
    float& second = head[adjacent ? 2 * pair + 1 : pair + pairs];
    const float turned = first * rotation.cos - second * rotation.sin;
    second = first * rotation.sin + second * rotation.cos;
    first = turned;
  }
}

void store_in_cache(const InstructionSet& set, const Attention& attention, std::uint32_t row) {
  const AttentionShape& shape = attention.shape;
  for (std::uint32_t kv_head = 0; kv_head < shape.kv_heads; ++kv_head) {
    const std::size_t index = shape.cache_index(kv_head, attention.views[row].cell);
    // The value goes first, since it may be the key.
    const float* value = attention.value(row, kv_head);
    std::array<float, largest_head> normed;
    if (attention.norms.values) {
      const float factor = norm_factor(attention, value);
      std::transform(value, value + shape.head_size, normed.begin(), [&](float number) { return number * factor; });
      value = normed.data();
    }
    store_head(set, shape, attention.values, index, value);
    float* const key = attention.key(row, kv_head);
    normalize(attention, attention.norms.key, key);
    rotate(attention, row, key);
    store_head(set, shape, attention.keys, index, key);
  }
}

/// Where a window of a Q8_0 cache is decoded to.
using WindowRoom = std::array<std::array<Half, largest_head>, 2 * Window::positions>;

/// Windows start at fixed positions, so no sum depends on the cells' numbers or on where the trunk ends.
Window window_at(const InstructionSet& set, const Attention& attention, const RowView& view, std::uint32_t kv_head,
                 std::uint32_t first, WindowRoom& room) {
  const AttentionShape& shape = attention.shape;
  Window window;
  window.count = std::min(Window::positions, view.visible() - first);
  window.head_size = shape.head_size;
  for (std::uint32_t i = 0; i < window.count; ++i) {
    const std::size_t index = shape.cache_index(kv_head, attention.cell_list[view.entry(first + i)]);
    window.keys[i] = load_head(set, shape, attention.keys, index, room[2 * i].data());
    window.values[i] = load_head(set, shape, attention.values, index, room[2 * i + 1].data());
    // The values arrive while the keys are scored.
    for (std::uint32_t j = 0; j < window.head_size; j += halves_per_line) __builtin_prefetch(window.values[i] + j);
  }
  std::fill(window.keys.begin() + window.count, window.keys.end(), window.keys[window.count - 1]);
  std::fill(window.values.begin() + window.count, window.values.end(), window.values[window.count - 1]);
  return window;
}

/// The heads share a KV head, whose cache is thus read once for all of them.
void attend_heads(const InstructionSet& set, const Attention& attention, std::uint32_t row, std::uint32_t first_head,
                  std::uint32_t count, const Operand& out) {
  const AttentionShape& shape = attention.shape;
  std::array<HeadState, most_heads_per_task> heads;
  for (std::uint32_t h = 0; h < count; ++h) {
    float* const query = attention.query(row, first_head + h);
    normalize(attention, attention.norms.query, query);
    rotate(attention, row, query);
    const std::size_t padded = round_up(shape.head_size, Operand::group);
    std::fill_n(heads[h].query.begin(), padded, 0);
    std::fill_n(heads[h].mix.begin(), padded, 0);
    const bool sinks = attention.sinks != nullptr;
    heads[h].top_score = sinks ? attention.sinks[first_head + h] : std::numeric_limits<float>::lowest();
    heads[h].total_weight = sinks ? 1 : 0;
    for (std::uint32_t i = 0; i < shape.head_size; ++i) heads[h].query[i] = query[i] * attention.scale;
  }

  const RowView& view = attention.views[row];
  const std::uint32_t kv_head = first_head / (shape.heads / shape.kv_heads);
  WindowRoom room;
  for (std::uint32_t first = 0; first < view.visible(); first += Window::positions) {
    set.attend(window_at(set, attention, view, kv_head, first, room), std::span{heads}.first(count));
  }

  for (std::uint32_t h = 0; h < count; ++h) {
    float* const result = out.values(row) + (first_head + h) * shape.head_size;
    const float inverse = 1 / heads[h].total_weight;
    for (std::uint32_t i = 0; i < shape.head_size; ++i) result[i] = heads[h].mix[i] * inverse;
    const float* const gates = attention.query(row, first_head + h) + shape.head_size;
    for (std::uint32_t i = 0; attention.gates && i < shape.head_size; ++i) result[i] /= 1 + std::exp(-gates[i]);
  }
}

/// As many heads of one KV head as still leaves a task for every thread.
std::uint32_t heads_per_task(const AttentionShape& shape, std::uint32_t rows, unsigned threads) {
  const std::uint32_t group = shape.heads / shape.kv_heads;
  std::uint32_t count = std::min(group, most_heads_per_task);
  while (count > 1 && (group % count != 0 || rows * (shape.heads / count) < threads)) --count;
  return count;
}

}  // namespace

void attend(const InstructionSet& set, ThreadPool& pool, const Attention& attention, const Operand& out) {
  const AttentionShape& shape = attention.shape;
  if (shape.head_size > largest_head || shape.head_size % 2 != 0) {
    throw DeviceError{concat("a head size must be even and at most ", largest_head, ", not ", shape.head_size)};
  }
  const std::uint32_t rows = attention.qkv.rows;
  pool.for_each(rows, [&](std::size_t row, unsigned /*thread*/) { store_in_cache(set, attention, row); });
  if (attention.only_stores) return;

  // Neighbouring tasks read the same keys. A prompt's last rows see the most, so they start first.
  const std::uint32_t count = heads_per_task(shape, rows, pool.in_use());
  pool.for_each(std::size_t{rows} * (shape.heads / count), [&](std::size_t task, unsigned /*thread*/) {
    attend_heads(set, attention, rows - 1 - task % rows, task / rows * count, count, out);
  });
}

}  // namespace ntx::detail::cpu
