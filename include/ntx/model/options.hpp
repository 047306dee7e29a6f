#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "ntx/core/host_limits.hpp"
#include "ntx/device/select.hpp"
#include "ntx/model/placement.hpp"
#include "ntx/model/speculation.hpp"

namespace ntx {

class Tokenizer;

/// What an engine knows before it loads any weight.
struct Planned {
  const Placement& placement;
  std::function<const Tokenizer&()> tokenizer;  ///< Throws if the file has none.
};

/// How an Engine is set up.
struct Options {
  /// Bounds on all that the engine takes, the CUDA context included. Each defaults to what is free, less a margin,
  /// and is lowered to that with a note if it is more.
  std::optional<std::uint64_t> vram;
  std::optional<std::uint64_t> ram;
  std::uint32_t context = 0;  ///< Tokens over all sequences. 0 takes 4,096, or the model's own limit if smaller.
  /// The most rows in one pass; never more than the context. 0 takes 512, or up to 4,096 where a GPU streams weights.
  std::uint32_t batch = 0;
  unsigned threads = 0;  ///< For arithmetic on the CPU. 0 takes every core that the process may use.
  DeviceChoice device = DeviceChoice::automatic;
  CacheType cache_type = CacheType::f16;
  /// The part of the RAM tier that the CPU multiplies at a GPU's side, from 0 to 1, at every batch size. By default the
  /// tier policy chooses one for each size. At 0, results are those of a resident model with the same batch, to the
  /// bit.
  std::optional<double> cpu_share;
  tier::Speeds speeds;            ///< Those left at 0 are measured when they matter, once for each machine.
  bool remeasure = false;         ///< Replace the measurements that were kept.
  std::uint32_t logit_rows = 1;   ///< For Engine::logits() and forward_best(). They count against the RAM budget.
  std::uint64_t callers_ram = 0;  ///< What the program takes of the RAM budget for data of its own.
  Speculation speculation;        ///< For generate(). It changes the speed, and not the tokens.
  LayerSkip skip;
  /// What layers are measured on, for `skip` and for drafting with them. By default a built-in text. The first
  /// measurement of a model loads it once more, and is kept.
  std::optional<std::string> calibration_text;

  std::function<void(std::string_view note)> on_note;                        ///< Hears of every fallback, and why.
  std::function<void(const Planned&)> on_plan;                               ///< Throw to refuse the plan.
  std::function<void(std::uint64_t done, std::uint64_t total)> on_progress;  ///< Bytes loaded. Throw to cancel.
};

namespace detail {

inline constexpr std::uint32_t usual_context = 4096;
inline constexpr std::uint32_t usual_batch = 512;

inline std::uint32_t context_of(const Options& options, const ModelShape& shape) {
  return options.context > 0 ? options.context : std::min(usual_context, shape.trained_context);
}

/// Fills in the defaults that do not depend on the model, and refuses what can never work.
inline Options checked(Options options) {
  constexpr std::uint32_t most_context = 1 << 24;
  constexpr std::uint32_t most_batch = 1 << 14;
  constexpr unsigned most_threads = 1024;
  if (options.context > most_context) throw UsageError{concat("the context can be at most ", most_context)};
  if (options.batch > most_batch) throw UsageError{concat("the batch can be at most ", most_batch)};
  if (options.threads > most_threads) throw UsageError{concat("there can be at most ", most_threads, " threads")};
  if (const double share = options.cpu_share.value_or(0); !(share >= 0 && share <= 1)) {
    throw UsageError{concat("the CPU's share must be from 0 to 1, not ", share)};
  }
  for (const auto field : speed_fields) {
    const double speed = options.speeds.*field;
    if (!std::isfinite(speed) || speed < 0) throw UsageError{concat(speed, " is not a speed")};
  }
  check(options.speculation, options.batch);
  if (options.skip.count > 0 && options.skip.threshold)
    throw UsageError{"skip layers by number or by threshold, not both"};
  if (const double threshold = options.skip.threshold.value_or(1); !(threshold >= 0 && threshold <= 1)) {
    throw UsageError{concat("the threshold for skipping layers must be from 0 to 1, not ", threshold)};
  }
  if (const std::uint32_t nodes = options.speculation.nodes.value_or(0); options.batch == 0 && nodes >= usual_batch)
    options.batch = nodes + 1;
  if (options.calibration_text && !options.skip.enabled() && !options.speculation.self && options.on_note)
    options.on_note("the calibration text is not used, since no layers are skipped or draft");
  if (options.threads == 0) options.threads = usable_cpus();
  if (!options.on_note) options.on_note = [](std::string_view) {};
  if (!options.on_plan) options.on_plan = [](const Planned&) {};
  if (!options.on_progress) options.on_progress = [](std::uint64_t, std::uint64_t) {};
  return options;
}

}  // namespace detail
}  // namespace ntx
