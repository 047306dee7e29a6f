// The TierPolicy: decides where each range of weights lives.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace ntx::tier {

enum class Tier { vram, ram, disk };

/// A matrix that every pass multiplies by. Policies get them in the order of use.
struct Tensor {
  std::string name;
  std::uint32_t layer = 0;  ///< The output matrix counts as one more layer.
  std::uint32_t rows = 0;
  std::uint64_t row_bytes = 0;

  std::uint64_t bytes() const { return rows * row_bytes; }
};

/// The room for matrices, after all else that the engine needs.
struct Budget {
  std::uint64_t vram = 0;
  std::uint64_t ram = 0;
  Tier nearest = Tier::vram;  ///< What the device computes on: RAM for the CPU, which has no VRAM.
};

/// Bytes a second. The defaults are those of a desktop with an RTX 3090.
struct Speeds {
  double gpu = 850e9;   ///< The GPU reading VRAM.
  double link = 24e9;   ///< Copies from pinned RAM to VRAM.
  double host = 40e9;   ///< The CPU reading RAM.
  double disk = 3.3e9;  ///< Reads of the model's files.
};

/// Consecutive rows of one tensor.
struct Range {
  std::uint32_t tensor = 0;  ///< An index into the tensors.
  std::uint32_t first_row = 0;
  std::uint32_t rows = 0;
  Tier tier = Tier::disk;

  bool operator==(const Range&) const = default;
};

/// Covers every row of every tensor once, in any order.
struct Plan {
  std::vector<Range> ranges;
};

/// A pure function. The engine checks the plan against the tensors and the budgets.
template <class P>
concept TierPolicy = std::move_constructible<P> && requires(const P policy, std::span<const Tensor> tensors,
                                                            const Budget& budget, const Speeds& speeds) {
  { policy.plan(tensors, budget, speeds) } -> std::same_as<Plan>;
};

}  // namespace ntx::tier
