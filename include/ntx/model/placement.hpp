// Where an engine puts everything, and what speed follows from that.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "ntx/model/description.hpp"
#include "ntx/tier/plan.hpp"

namespace ntx {

/// What fills one kind of memory, in bytes.
struct MemoryUse {
  std::uint64_t budget = 0;
  std::uint64_t weights = 0;
  std::uint64_t kv_cache = 0;
  std::uint64_t scratch = 0;
  std::uint64_t ring = 0;
  std::uint64_t runtime = 0;  ///< An estimate: the CUDA context, the program, the tokenizer and padding.

  std::uint64_t total() const { return weights + kv_cache + scratch + ring + runtime; }
};

struct Placement {
  ModelShape model;
  std::vector<std::filesystem::path> files;
  std::string device;
  tier::Tier nearest = tier::Tier::vram;  ///< What the device computes on.
  std::uint32_t context = 0;
  std::uint32_t batch = 0;
  MemoryUse vram;
  MemoryUse ram;
  tier::Bytes bytes;       ///< All the weights, at their size in the file.
  tier::Bytes pass_bytes;  ///< The matrices, which every pass reads.
  std::vector<tier::Tensor> tensors;
  tier::Plan plan;
};

/// The most that the channels allow when decoding.
struct Limit {
  double tokens_per_second = 0;
  std::string_view bottleneck;
};

/// The channels work at once, so the slowest sets the pace.
inline Limit decode_limit(const Placement& placement, const tier::Speeds& speeds) {
  const tier::Bytes& bytes = placement.pass_bytes;
  const bool gpu = placement.nearest == tier::Tier::vram;
  const auto channel = [](std::string_view name, double speed, std::uint64_t load) {
    return Limit{load > 0 ? speed / static_cast<double>(load) : std::numeric_limits<double>::infinity(), name};
  };
  const std::array channels{
      gpu ? channel("VRAM", speeds.gpu, bytes.total()) : channel("RAM", speeds.host, bytes.total()),
      channel("PCIe", speeds.link, gpu ? bytes.ram + bytes.disk : 0), channel("disk", speeds.disk, bytes.disk)};
  return std::ranges::min(channels, {}, &Limit::tokens_per_second);
}

}  // namespace ntx
