// The inner loops in plain C++, for any CPU.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "../instruction_set.hpp"

namespace ntx::detail::cpu {
namespace portable {
namespace {

/// Compares bits, since as an integer a NaN is larger than any number.
float largest_magnitude(const float* group) {
  std::int32_t largest = 0;
  for (std::uint32_t i = 0; i < Operand::group; ++i) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(std::abs(group[i])));
  }
  return std::bit_cast<float>(largest);
}

void quantize(std::span<const float> values, Strip& strip) {
  strip = {};
  for (std::uint32_t group = 0; group < values.size() / Operand::group; ++group) {
    const float* in = values.data() + group * Operand::group;
    const float scale = strip.scales[group] = largest_magnitude(in) / 127;
    if (!std::isnormal(scale)) continue;
    for (std::uint32_t i = 0; i < Operand::group; ++i) {
      const auto level = static_cast<std::int8_t>(std::rint(in[i] / scale));
      strip.levels[group * Operand::group + i] = level;
      strip.half_sums[group][i / 16] += level;
    }
    strip.sums[group] = static_cast<float>(strip.half_sums[group][0] + strip.half_sums[group][1]);
  }
}

void normalize(std::span<const float> in, const float* weight, float epsilon, float* out) {
  double squares = 0;
  for (const double value : in) squares += value * value;
  const auto scale = static_cast<float>(1 / std::sqrt(squares / static_cast<double>(in.size()) + epsilon));
  for (std::size_t i = 0; i < in.size(); ++i) out[i] = in[i] * scale * weight[i];
}

void apply_glu(const Glu& glu, std::span<const float> gate, const float* up, float* out) {
  for (std::size_t i = 0; i < gate.size(); ++i) {
    const float capped = glu.capped(gate[i]);
    out[i] = capped / (1 + std::exp(-glu.logit(capped))) * glu.up(up[i]);
  }
}

void narrow(std::span<const float> in, Half* out) {
  for (std::size_t i = 0; i < in.size(); ++i) out[i] = to_half(std::clamp(in[i], -largest_half, largest_half));
}

void widen(std::span<const std::int8_t> levels, const Half* scales, Half* out) {
  for (std::size_t i = 0; i < levels.size(); ++i)
    out[i] = to_half(to_float(scales[i / Operand::group]) * static_cast<float>(levels[i]));
}

void attend_head(const Window& window, HeadState& head) {
  std::array<float, Window::positions> scores{};
  float top = head.top_score;
  for (std::uint32_t position = 0; position < window.count; ++position) {
    float score = 0;
    for (std::uint32_t i = 0; i < window.head_size; ++i) score += head.query[i] * to_float(window.keys[position][i]);
    scores[position] = score;
    top = std::max(top, score);
  }

  const float shrink = std::exp(head.top_score - top);
  head.top_score = top;
  head.total_weight *= shrink;
  for (std::uint32_t i = 0; i < window.head_size; ++i) head.mix[i] *= shrink;
  for (std::uint32_t position = 0; position < window.count; ++position) {
    const float weight = std::exp(scores[position] - top);
    head.total_weight += weight;
    for (std::uint32_t i = 0; i < window.head_size; ++i) head.mix[i] += weight * to_float(window.values[position][i]);
  }
}

void attend(const Window& window, std::span<HeadState> heads) {
  for (HeadState& head : heads) attend_head(window, head);
}

void delta_step(const DeltaStep& step) {
  constexpr std::size_t columns = DeltaStep::columns;
  std::array<float, columns> deltas{};
  for (std::size_t row = 0; row < step.size; ++row) {
    for (std::size_t i = 0; i < columns; ++i) deltas[i] += step.key[row] * step.before[row * columns + i];
  }
  for (std::size_t i = 0; i < columns; ++i) deltas[i] = step.beta * (step.value[i] - step.decay * deltas[i]);
  std::array<float, columns> results{};
  for (std::size_t row = 0; row < step.size; ++row) {
    for (std::size_t i = 0; i < columns; ++i) {
      const float state = step.decay * step.before[row * columns + i] + step.key[row] * deltas[i];
      step.after[row * columns + i] = state;
      results[i] += step.query[row] * state;
    }
  }
  std::ranges::copy(results, step.result);
}

std::uint64_t read(std::span<const std::byte> memory) {
  std::uint64_t seen = 0;
  for (std::size_t first = 0; first < memory.size(); first += 64) {
    std::array<std::uint64_t, 8> line;
    std::memcpy(line.data(), memory.data() + first, sizeof line);
    for (const std::uint64_t word : line) seen |= word;
  }
  return seen;
}

SignDistances sign_distances(const Signs& signs, const BitPlanes* rounded, std::uint32_t group) {
  SignDistances distances{};
  for (std::uint32_t chunk = 0; chunk < signs.chunks; ++chunk) {
    for (std::uint32_t member = 0; member < Signs::members; ++member) {
      const auto& words = signs.at(group, chunk, member).words;
      for (std::uint32_t plane = 0; plane < BitPlanes::count; ++plane) {
        for (std::size_t i = 0; i < std::size(words); ++i)
          distances[member] += std::popcount(words[i] ^ rounded[chunk].planes[plane].words[i]) << plane;
      }
    }
  }
  return distances;
}

}  // namespace
}  // namespace portable

constinit const InstructionSet portable_set{
    .option = "portable",
    .name = "portable",
    .supported = [] { return true; },
    .multiply = &CpuKernel::portable,
    .quantize = portable::quantize,
    .normalize = portable::normalize,
    .apply_glu = portable::apply_glu,
    .narrow = portable::narrow,
    .widen = portable::widen,
    .attend = portable::attend,
    .delta_step = portable::delta_step,
    .sign_distances = portable::sign_distances,
    .read = portable::read,
};

}  // namespace ntx::detail::cpu
