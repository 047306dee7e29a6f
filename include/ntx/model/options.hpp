#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "ntx/device/choice.hpp"
#include "ntx/model/speculation.hpp"
#include "ntx/plan/placement.hpp"

namespace ntx {

class Tokenizer;

/// What an engine knows before it loads any weight.
struct Planned {
  const Placement& placement;
  std::function<const Tokenizer&()> tokenizer;  ///< Throws if the file has none.
};

/// How an Engine is set up.
struct Options {
  static constexpr std::uint32_t usual_context = 4096;
  static constexpr std::uint32_t usual_parallel = 64;  ///< Requests in a pass of a batch, unless logit_rows is set.

  /// Bounds on all that the engine takes, the CUDA context included. Each defaults to what is free, less a margin,
  /// and is lowered to that with a note if it is more.
  std::optional<std::uint64_t> vram;
  std::optional<std::uint64_t> ram;
  std::uint32_t context = 0;  ///< Tokens over all sequences. 0 takes 4,096, or the model's own limit if smaller.
  /// The most rows in one pass; never more than the context. 0 takes 512, or up to 8,192 where a GPU streams weights.
  std::uint32_t batch = 0;
  unsigned threads = 0;  ///< For arithmetic on the CPU. 0 chooses from the physical cores and RAM's bandwidth.
  DeviceChoice device = DeviceChoice::automatic;
  CacheType cache_type = CacheType::f16;
  /// The part of the RAM tier that the CPU multiplies at a GPU's side, from 0 to 1, at every batch size. By default the
  /// tier policy chooses one for each size. At 0, results are those of a resident model with the same batch, to the
  /// bit.
  std::optional<double> cpu_share;
  tier::Speeds speeds;     ///< Those left at 0 are measured when they matter, once for each machine.
  bool remeasure = false;  ///< Replace the measurements that were kept.
  /// For Engine::logits() and forward_best(). They count against the RAM budget. 0 means one, and leaves room for the
  /// usual rows of a batch if that costs little.
  std::uint32_t logit_rows = 0;
  std::uint64_t callers_ram = 0;  ///< What the program takes of the RAM budget for data of its own.
  Speculation speculation;        ///< It changes the speed, and not the tokens.
  LayerSkip skip;
  /// What layers are measured on, for `skip` and for drafting with them. By default a built-in text. The first
  /// measurement of a model loads it once more, and is kept.
  std::optional<std::string> calibration_text;

  std::function<void(std::string_view note)> on_note;                        ///< Hears of every fallback, and why.
  std::function<void(const Planned&)> on_plan;                               ///< Throw to refuse the plan.
  std::function<void(std::uint64_t done, std::uint64_t total)> on_progress;  ///< Bytes loaded. Throw to cancel.

  unsigned main_gpu = 0;  ///< Which GPU to use, counting the visible ones from 0.

  // These two are for models with recurrent layers or sliding windows, whose state takes much room for each sequence.
  // Too few change no result, but a pass then computes tokens again.
  std::uint32_t sequences = 0;  ///< That go on at once. 0 means one.
  /// Earlier states to go back to. By default as many as fit in 256 MiB, from 2 (windows: 1) to 16.
  std::optional<std::uint32_t> checkpoints;

  /// CUDA reserves 1 KiB of VRAM as a stack for every thread that the GPU can hold, and ntx's kernels need 64 bytes.
  /// This frees the rest, for the whole process. The driver enlarges the stacks for a kernel that needs more, unless
  /// that is recursive or calls through pointers, so set it only if the program has no such kernel.
  bool shrink_cuda_stacks = false;
};

}  // namespace ntx
