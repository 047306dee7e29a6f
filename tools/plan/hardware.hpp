// GPUs and RAM by the names that people know. docs/plan.md has the sources of the figures.
#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/pcie.hpp"
#include "ntx/core/bytes.hpp"

namespace ntx::tool {

/// A GPU's operations a second in a large matmul, by the format of the weights.
struct GpuArithmetic {
  double quantised;
  double half;
};

struct NamedGpu {
  std::string_view name;
  double vram_gib;
  double gigabytes_a_second;
  double fp32_teraflops;
  Pcie pcie;

  /// The driver and a display keep some.
  std::uint64_t usable_vram() const { return gib(vram_gib) - mib(512); }
  /// Of weights, in bytes a second.
  double speed() const { return 0.85 * gigabytes_a_second * 1e9; }
  /// In a quantised matmul the ordinary cores apply the blocks' scales. With sums in floats, a GeForce's tensor cores
  /// multiply halves at twice its FP32 rate, of which a kernel gets about 80%.
  GpuArithmetic arithmetic() const { return {2 * fp32_teraflops * 1e12, 0.8 * 2 * fp32_teraflops * 1e12}; }
};

inline constexpr auto named_gpus = std::to_array<NamedGpu>({
    {"RTX 3060", 12, 360, 12.7, {4, 16}},          {"RTX 3060 Ti", 8, 448, 16.2, {4, 16}},
    {"RTX 3070", 8, 448, 20.4, {4, 16}},           {"RTX 3080", 10, 760, 29.8, {4, 16}},
    {"RTX 3080 Ti", 12, 912, 34.1, {4, 16}},       {"RTX 3090", 24, 936, 35.6, {4, 16}},
    {"RTX 3090 Ti", 24, 1008, 40.0, {4, 16}},      {"RTX 4060", 8, 272, 15.1, {4, 8}},
    {"RTX 4060 Ti", 16, 288, 22.1, {4, 8}},        {"RTX 4070", 12, 504, 29.1, {4, 16}},
    {"RTX 4070 Super", 12, 504, 35.5, {4, 16}},    {"RTX 4070 Ti", 12, 504, 40.1, {4, 16}},
    {"RTX 4070 Ti Super", 16, 672, 44.1, {4, 16}}, {"RTX 4080", 16, 717, 48.7, {4, 16}},
    {"RTX 4080 Super", 16, 736, 52.2, {4, 16}},    {"RTX 4090", 24, 1008, 82.6, {4, 16}},
    {"RTX 5060 Ti", 16, 448, 24.4, {5, 8}},        {"RTX 5070", 12, 672, 31, {5, 16}},
    {"RTX 5070 Ti", 16, 896, 44, {5, 16}},         {"RTX 5080", 16, 960, 56, {5, 16}},
    {"RTX 5090", 32, 1792, 105, {5, 16}},
});

/// "NVIDIA GeForce RTX 3090", "rtx-3090" and "3090" all become "3090".
inline std::string plain_name(std::string_view name) {
  std::string plain;
  for (const unsigned char c : name) {
    if (std::isalnum(c) != 0) plain += static_cast<char>(std::tolower(c));
  }
  for (const std::string_view word : {"nvidia", "geforce", "rtx"}) {
    if (plain.starts_with(word)) plain.erase(0, word.size());
  }
  return plain;
}

inline std::optional<NamedGpu> find_gpu(std::string_view name) {
  for (const NamedGpu& gpu : named_gpus) {
    if (plain_name(gpu.name) == plain_name(name)) return gpu;
  }
  return std::nullopt;
}

inline NamedGpu gpu_named(std::string_view name) {
  if (const std::optional<NamedGpu> gpu = find_gpu(name)) return *gpu;
  std::string known;
  for (const NamedGpu& gpu : named_gpus) known += util::concat(known.empty() ? "rtx" : ", rtx", plain_name(gpu.name));
  throw UsageError{
      util::concat("--gpu: '", name, "' is not among ", known, "; describe another with --vram, --gpu-bw and --pcie")};
}

/// The nominal bytes a second of RAM like ddr5-6000, which has two channels of 64 bits, or like ddr5-4800x8.
inline double memory_bandwidth(const std::string& name) {
  const std::string plain = plain_name(name);
  constexpr std::size_t rate_at = std::string_view{"ddr5"}.size();
  const std::size_t times = std::min(plain.find('x'), plain.size());
  const auto number = [&](std::size_t first, std::size_t last) {
    int value = 0;
    const auto [rest, status] = std::from_chars(plain.data() + first, plain.data() + last, value);
    return status == std::errc{} && rest == plain.data() + last ? value : 0;
  };
  if (plain.starts_with("ddr3") || plain.starts_with("ddr4") || plain.starts_with("ddr5")) {
    const int transfers = number(rate_at, times);
    const int channels = times < plain.size() ? number(times + 1, plain.size()) : 2;
    if (transfers >= 800 && transfers <= 12800 && channels >= 1 && channels <= 24) return 8e6 * transfers * channels;
  }
  throw UsageError{"--memory: '" + name + "' is not like ddr5-6000, or ddr5-4800x8 for eight channels. " +
                   "The amount of RAM is --ram"};
}

}  // namespace ntx::tool
