// What the tests of mixtures share: a model, budgets that leave room for caches, and texts to feed.
#pragma once

#include "setups.hpp"

namespace ntx::test {

inline const convert::Shape qwen{.architecture = "qwen3moe", .layers = 3, .ffn = 256, .experts = 48, .experts_used = 6};

inline Options roomy(std::uint32_t batch = 16) {
  return {.context = 512,
          .batch = batch,
          .threads = 2,
          .device = DeviceChoice::cpu,
          .cpu_share = 0,
          .speeds = given_speeds};
}

/// The smallest budgets that keep the other matrices resident, and so many times the experts' size more.
inline Options with_caches(const std::filesystem::path& path, const MakeDevice& device, Options options, double vram,
                           double ram) {
  const Placement roomy = Engine<>{path, options, {}, {}, device()}.placement();
  const std::uint64_t experts = roomy.pass_bytes.total();
  const auto least = [&](const MemoryUse& memory, tier::Tier tier) {
    return memory.total() - memory.ring - memory.weights + (tier == roomy.nearest ? memory.weights - experts : 0) +
           util::round_up(std::ranges::max(roomy.tensors, {}, &tier::Tensor::row_bytes).row_bytes, kib(4)) + kib(32);
  };
  options.vram = least(roomy.vram, tier::Tier::vram) + vram * experts;
  options.ram = least(roomy.ram, tier::Tier::ram) + ram * experts;
  return options;
}

/// Several texts, each in batches and then token by token, so that the caches keep changing.
template <class Engine>
std::vector<float> chunks(Engine& engine) {
  std::vector<float> logits;
  for (unsigned chunk = 0; chunk < 3; ++chunk) {
    engine.truncate(0, 0);
    for (const std::size_t batch : {std::size_t{engine.batch()}, std::size_t{3}, std::size_t{2}, std::size_t{1}})
      std::ranges::copy(all_logits(engine, some_tokens(batch + 8, chunk * 7 + batch), batch),
                        std::back_inserter(logits));
  }
  return logits;
}

/// Moves experts at every chance.
struct Restless : tier::Adaptive {
  struct LeastRecent {
    static double after_use(double /*worth*/, double /*uses*/, double now) { return now; }
    static bool pays_to_move(double /*newcomer*/, double /*resident*/, double /*now*/) { return true; }
  };
  static LeastRecent cache_rule() { return {}; }
};

inline double part_of_rows_within(double tolerance, std::span<const float> logits, std::span<const float> expected,
                                  std::size_t vocabulary) {
  std::size_t close = 0;
  for (std::size_t at = 0; at < logits.size(); at += vocabulary)
    close +=
        relative_error(logits.subspan(at, vocabulary), expected.subspan(at, vocabulary)) < tolerance ? vocabulary : 0;
  return static_cast<double>(close) / static_cast<double>(logits.size());
}

/// A row whose experts are nearly tied may take another, so a few rows may be further off.
inline void check_against_reference(Engine<>& engine, const std::filesystem::path& path, double tolerance) {
  const std::vector<Token> tokens = some_tokens(300);
  const std::vector<float> expected = reference_logits(path, tokens);
  const std::size_t vocabulary = engine.placement().model.vocabulary;
  for (const std::size_t batch : {1, 2, 5, 40, 100, 300}) {
    CAPTURE(batch);
    engine.truncate(0, 0);
    const std::vector<float> logits = all_logits(engine, tokens, batch);
    CHECK(part_of_rows_within(tolerance, logits, expected, vocabulary) >= 0.9);
  }
}

}  // namespace ntx::test
