// How long a pass takes under a plan, and the CPU's share that makes it shortest.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "ntx/tier/plan.hpp"

namespace ntx::tier {

struct PassTime {
  double seconds = 0;
  std::string_view bottleneck;
};

/// A model of one plan's passes. It leaves out attention over a long context, and the GPU's arithmetic for a batch.
class PassCost {
 public:
  PassCost(const Plan& plan, std::span<const Tensor> tensors, Tier nearest, const Speeds& speeds)
      : bytes_{count_bytes(plan, tensors)},
        nearest_{nearest},
        speeds_{speeds},
        layers_{tensors.empty() ? 0 : tensors.back().layer},
        handoffs_{std::min<double>(std::ranges::count(plan.ranges, Tier::ram, &Range::tier), 4.0 * layers_ + 1)} {}

  PassTime time(double cpu_share, std::uint32_t rows = 1) const {
    const PassTime disk{bytes_.disk / speeds_.disk, "disk"};
    const PassTime rest = nearest_ == Tier::ram ? PassTime{cpu_seconds(bytes_.total(), speeds_.host, rows), "RAM"}
                                                : without_disk(cpu_share, rows);
    return disk.seconds > rest.seconds ? disk : rest;
  }

  /// The disk is left out: its speed changes with the page cache, and a command should repeat its output.
  double best_cpu_share(std::uint32_t rows) const {
    constexpr int steps = 100;
    constexpr double least_gain = 0.03;  // Less is not worth keeping the cores busy.
    double best = 0;
    double to_beat = without_disk(0, rows).seconds * (1 - least_gain);
    for (int step = 1; step <= steps && nearest_ == Tier::vram; ++step) {
      const double share = static_cast<double>(step) / steps;
      if (const double seconds = without_disk(share, rows).seconds; seconds < to_beat) {
        to_beat = seconds;
        best = share;
      }
    }
    return best;
  }

 private:
  static constexpr double layer_seconds = 25e-6;    // A layer's small kernels, and the gaps between its launches.
  static constexpr double handoff_seconds = 30e-6;  // From the GPU to the CPU and back.

  double cpu_seconds(double bytes, double speed, std::uint32_t rows) const {
    return bytes / speed + (rows - 1) * bytes / speeds_.host_row;
  }

  PassTime without_disk(double share, std::uint32_t rows) const {
    const double cpu_bytes = share * bytes_.ram;
    const double link_bytes = bytes_.ram + bytes_.disk - cpu_bytes;
    const double gpu = (bytes_.total() - cpu_bytes) / speeds_.gpu;
    // The processors work side by side within each step, and nothing but the link works between steps.
    const double between = layers_ * layer_seconds + (cpu_bytes > 0 ? handoffs_ * handoff_seconds : 0);
    const double cpu = cpu_seconds(cpu_bytes, speeds_.host, rows);
    const double steps_alone = std::max(gpu, cpu) + between;
    const double link_alone = link_bytes / speeds_.link;
    if (gpu >= cpu) return steps_alone >= link_alone ? PassTime{steps_alone, "VRAM"} : PassTime{link_alone, "PCIe"};

    // Both are slowed until one of them is done.
    const double steps = cpu_seconds(cpu_bytes, speeds_.host_shared, rows) + between;
    const double link = link_bytes / speeds_.link_shared;
    const double both = std::min(steps, link);
    const double seconds = both + (steps < link ? (1 - both / link) * link_alone : (1 - both / steps) * steps_alone);
    return {seconds, both > 0.9 * seconds ? "CPU and PCIe" : steps < link ? "PCIe" : "CPU"};
  }

  Bytes bytes_;
  Tier nearest_;
  Speeds speeds_;
  std::uint32_t layers_;
  double handoffs_;
};

/// Sets the plan's CPU shares so that the CPU and the link finish together.
inline void balance(Plan& plan, std::span<const Tensor> tensors, Tier nearest, const Speeds& speeds) {
  const PassCost cost{plan, tensors, nearest, complete(speeds, typical_speeds)};
  for (std::size_t size = 0; size < plan.cpu_shares.size(); ++size)
    plan.cpu_shares[size] = cost.best_cpu_share(1U << size);
}

}  // namespace ntx::tier
