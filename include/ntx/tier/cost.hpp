// How long a pass takes under a plan, and the CPU's share that makes it shortest.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "ntx/tier/plan.hpp"
#include "ntx/tier/routers.hpp"

namespace ntx::tier {

struct PassTime {
  double seconds = 0;
  std::string_view bottleneck;
};

/// A model of one plan's passes. It leaves out attention over a long context, and the GPU's arithmetic for a batch.
class PassCost {
 public:
  static constexpr double launch_seconds = 4e-6;  ///< What a kernel takes besides its bytes.

  /// `resident` is the bytes of matrices that the plan does not cover. `launches` are a GPU's for a token; 0 takes
  /// those of a Llama or a Mixtral.
  PassCost(const Plan& plan, std::span<const Tensor> tensors, Tier nearest, const Speeds& speeds,
           std::uint64_t resident = 0, std::uint32_t launches = 0, Routers routers = Routers::even)
      : bytes_{count_bytes(plan, tensors)},
        resident_{static_cast<double>(resident)},
        used_{tensors.empty() || tensors[0].rows_used == 0
                  ? 0
                  : static_cast<double>(tensors[0].rows_used) / tensors[0].rows},
        routers_{routers},
        nearest_{nearest},
        speeds_{speeds},
        layers_{tensors.empty() ? 0 : tensors.back().layer},
        handoffs_{std::min<double>(std::ranges::count(plan.ranges, Tier::ram, &Range::tier), 4.0 * layers_ + 1)},
        launches_{launches > 0 ? launches
                  : used_ > 0  ? 7 * (layers_ + 1)
                               : 5 * layers_} {}

  PassTime time(double cpu_share, std::uint32_t rows = 1) const {
    const auto [bytes, rows_each] = reach(rows);
    const PassTime disk{bytes.disk / speeds_.disk, "disk"};
    const PassTime rest =
        nearest_ == Tier::vram
            ? without_disk(cpu_share, rows)
            : PassTime{cpu_seconds(bytes.total(), speeds_.host, rows_each) + cpu_seconds(resident_, speeds_.host, rows),
                       "RAM"};
    if (used_ == 0) return disk.seconds > rest.seconds ? disk : rest;
    if (nearest_ != Tier::vram) return in_turn(disk, rest);
    PassTime both = in_turn({disk.seconds + bytes.disk / speeds_.link, disk.bottleneck}, rest);
    if (rows == 1 && bytes_.ram > 0)
      both.seconds -= hidden_by_guesses * std::min(disk.seconds, both.seconds - disk.seconds);
    return both;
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
  static constexpr double handoff_seconds = 30e-6;  // From the GPU to the CPU and back.
  static constexpr double exchange_seconds = 6e-6;  // What misses add besides their bytes, if the GPU need not stop.
  static constexpr double hidden_by_guesses = 0.5;  // Of the disk's time or the rest's, whichever is less.

  // How much slower than the CPU's products a few threads copy, and the driver's one.
  static constexpr double copy_cost = 4;
  static constexpr double driver_copy_cost = 8;

  /// The planned weights that a pass uses, and the rows that go through each of those.
  struct Reach {
    Bytes bytes;
    double rows;
  };
  Reach reach(std::uint32_t rows) const {
    if (used_ == 0) return {bytes_, static_cast<double>(rows)};
    return {bytes_reached(bytes_, used_, rows, routers_), rows * used_ / part_reached(used_, rows)};
  }

  /// Nothing can be fetched until a router has chosen.
  static PassTime in_turn(const PassTime& a, const PassTime& b) {
    return {a.seconds + b.seconds, (a.seconds > b.seconds ? a : b).bottleneck};
  }

  double cpu_seconds(double bytes, double speed, double rows) const {
    return bytes / speed + (rows - 1) * bytes / speeds_.host_row;
  }

  /// The part of the RAM tier that is not pinned.
  double unpinned() const {
    return speeds_.pinnable > 0 && bytes_.ram > 0 ? std::max(1 - speeds_.pinnable / bytes_.ram, 0.0) : 0;
  }

  /// What the link loses, in bytes, by waiting for copies out of unpinned RAM. Those take the bandwidth that the CPU's
  /// share would, so that share is added too. A matrix has its pinned rows first, but an expert is missed wherever it
  /// lies.
  double staging_cost(double share, double ram) const {
    const double staged = (used_ > 0 ? (1 - share) * unpinned() : std::max(unpinned() - share, 0.0)) * ram;
    const double copying = speeds_.host / (used_ > 0 ? driver_copy_cost : copy_cost);
    const double beside = used_ == 0 && staged > 0 ? share * ram * speeds_.link / speeds_.host : 0;
    return staged * std::max(speeds_.link / copying - 1, 0.0) + beside;
  }

  PassTime without_disk(double share, std::uint32_t rows) const {
    const auto [bytes, rows_each] = reach(rows);
    const double cpu_bytes = share * bytes.ram;
    // An expert from disk crosses the link after its read, and so leaves the balance of the others alone.
    const double link_bytes = bytes.ram + (used_ > 0 ? 0 : bytes.disk) + staging_cost(share, bytes.ram) - cpu_bytes;
    const double gpu = (resident_ + bytes.total() - cpu_bytes) / speeds_.gpu;
    if (used_ == 0) {
      // The processors work side by side within each step, and nothing but the link works between steps.
      const double between = launches_ * launch_seconds + (cpu_bytes > 0 ? handoffs_ * handoff_seconds : 0);
      return side_by_side(gpu, between, cpu_bytes, link_bytes, rows_each);
    }
    const double misses = bytes_.disk > 0 || unpinned() > 0 ? handoff_seconds : bytes_.ram > 0 ? exchange_seconds : 0;
    return in_turn({gpu + launches_ * launch_seconds + (layers_ + 1) * misses, "VRAM"},
                   side_by_side(0, 0, cpu_bytes, link_bytes, rows_each));
  }

  PassTime side_by_side(double gpu, double between, double cpu_bytes, double link_bytes, double rows) const {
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
  double resident_;
  double used_;  // The part of a layer's experts that a token uses. 0 unless the model is a mixture.
  Routers routers_;
  Tier nearest_;
  Speeds speeds_;
  std::uint32_t layers_;
  double handoffs_;
  std::uint32_t launches_;
};

/// Sets the plan's CPU shares so that the CPU and the link finish together, however many experts are missed.
inline void balance(Plan& plan, std::span<const Tensor> tensors, Tier nearest, const Speeds& speeds) {
  const PassCost cost{plan, tensors, nearest, complete(speeds, typical_speeds)};
  for (std::size_t size = 0; size < plan.cpu_shares.size(); ++size)
    plan.cpu_shares[size] = cost.best_cpu_share(1U << size);
}

}  // namespace ntx::tier
