// How a layer's misses in RAM are shared between the CPU and the link.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

#include "ntx/device/operations.hpp"
#include "ntx/weights/experts/expert_set.hpp"

namespace ntx::detail {

/// In the order in which they are launched.
enum class Way : std::uint8_t {
  in_place,  ///< It lies where the device computes.
  copied,    ///< From RAM.
  split,     ///< The CPU multiplies by gate and up while down is copied: about the ratio of their speeds.
  computed,  ///< By the CPU.
  read,      ///< From disk.
};

struct ExpertJob {
  ExpertId id = 0;
  std::uint32_t rows = 0;
  Way way = Way::in_place;
  bool is_first_use = false;
  std::uint16_t first_cpu_row = 0;       ///< If it needs_cpu(), each of its choices has a row of the CPU's results.
  std::uint32_t copied_rows = 0;         ///< If it is split: the first of gate and of up, which are copied too.
  std::optional<ExpertId> written_back;  ///< Must first be copied from this one's slot in VRAM to its own in RAM.
  std::optional<ExpertId> loser;         ///< Had that slot.

  bool needs_cpu() const { return way == Way::split || way == Way::computed; }
};

/// Of the first bytes of a job's slice, so many go to the device.
inline std::uint64_t copied_bytes(const ExpertSet& experts, const ExpertJob& job, std::size_t slice) {
  const std::uint64_t whole = experts[job.id][slice].extent.bytes;
  if (job.way == Way::computed) return 0;
  return job.way == Way::split && slice != down_slice ? whole / experts.shape.hidden * job.copied_rows : whole;
}

inline std::uint64_t cpu_bytes(const ExpertSet& experts, const ExpertJob& job) {
  if (!job.needs_cpu()) return 0;
  std::uint64_t bytes = file_bytes(experts[job.id]);
  for (std::size_t slice = 0; slice < std::tuple_size_v<Expert>; ++slice) bytes -= copied_bytes(experts, job, slice);
  return bytes;
}

struct Sharing {
  double cpu_share = 0;
  bool is_exchange = false;              ///< One job may then have `copied_rows`, a multiple of Operand::group.
  bool has_head_start = false;           ///< The link has had early copies, while the device worked towards the router.
  std::span<const ExpertId> for_link{};  ///< Their copies have begun, so they go first.
  std::uint64_t carried = 0;             ///< Bytes of the misses that the link need not carry again.
};

/// Hands the CPU more, from the last job on, while that lets the later of CPU and link finish sooner. Their speeds are
/// as the share is to the rest. All jobs come as Way::copied, and the first `fixed` stay so.
inline void share_out(const ExpertSet& experts, std::span<ExpertJob> misses, std::size_t fixed,
                      const Sharing& sharing) {
  // In an exchange, the link lags by about these bytes: a launch must follow any of gate and up, and a micro-batch's
  // copies slow the other's posts.
  const double lag_bytes = sharing.is_exchange ? kib(256) : 0;
  // Early copies begin with down matrices, which the CPU's own head start leaves out.
  constexpr double early_down_bytes = kib(768);
  const double share = sharing.cpu_share;
  double cpu = 0;
  double link = lag_bytes - static_cast<double>(sharing.carried);
  for (const ExpertJob& job : misses) link += file_bytes(experts[job.id]) * (job.written_back ? 2 : 1);
  for (const Way way : {Way::split, Way::computed}) {
    if (way == Way::computed && sharing.has_head_start) {
      link -= fixed == 0 ? lag_bytes : 0;
      cpu += early_down_bytes;
    }
    for (std::size_t index = misses.size(); index-- > fixed;) {
      ExpertJob& job = misses[index];
      const auto more = static_cast<double>(cpu_bytes(experts, {job.id, job.rows, way}) - cpu_bytes(experts, job));
      const double balancing = link * share - cpu * (1 - share);
      if (way == Way::split && sharing.is_exchange && balancing < more) {
        const double kept = experts.shape.hidden * std::min(1 - balancing / more, 1.0);
        const auto rows = static_cast<std::uint32_t>(std::lround(kept / Operand::group)) * Operand::group;
        if (rows == experts.shape.hidden) return;
        job.way = way;
        job.copied_rows = rows;
        return;
      }
      if (more * (1 - share) > balancing) return;
      job.way = way;
      cpu += more;
      link -= more;
    }
  }
}

}  // namespace ntx::detail
