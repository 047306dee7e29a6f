// What a machine's channels can do at best, to judge a speed by.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "ntx/core/host_limits.hpp"
#include "ntx/model/options.hpp"
#include "ntx/weights/disk_probe.hpp"
#include "ntx/weights/probe.hpp"

namespace ntx {

/// A GPU's name and its software's versions, for people. Throws if there is none of that number.
inline std::string describe_gpu(unsigned ordinal) {
  const detail::DeviceInfo info = detail::make_cuda_device(ordinal)->info();
  return util::concat(info.name, info.drives_display ? ", driving a display; " : "; ", info.software);
}

/// Plain reads and copies, without arithmetic. Channels that the placement does not use are left at 0. The buffers
/// fit in its budgets, so call it when the engine is gone.
inline tier::Speeds measure_memory_ceilings(const Placement& placement, const Options& options) {
  using namespace detail;
  const unsigned threads = options.threads > 0 ? options.threads : usable_cpus();
  const auto sweeping = [](Device& device, std::span<std::byte> memory, std::uint64_t piece) -> Work {
    return [&device, pieces = PieceCycle{memory, std::min<std::uint64_t>(memory.size(), piece)}]() mutable {
      const std::span<std::byte> next = pieces.next();
      device.sweep(next);
      device.finish(Queue::compute);
      return next.size();
    };
  };
  const auto buffer_bytes = [](const MemoryUse& memory) {
    return std::clamp(round_down((memory.budget - memory.runtime) / 4 * 3, page_bytes), page_bytes, gib(4));
  };
  const auto cpu = make_cpu_device(threads);
  const auto gpu = placement.nearest == tier::Tier::vram ? make_cuda_device(options.main_gpu) : nullptr;
  const ProbeBuffer host{gpu ? *gpu : *cpu, buffer_bytes(placement.ram), threads};
  const Work reading = sweeping(*cpu, host.span(), mib(16) * threads);
  const bool shares = placement.cpu_share(1) > 0;

  tier::Speeds speeds;
  if (!gpu || shares) speeds.host = rate_of(reading, 0.3);
  if (!gpu) return speeds;
  const DeviceMemory memory = gpu->allocate(buffer_bytes(placement.vram));
  const std::span vram{memory.get(), buffer_bytes(placement.vram)};
  speeds.gpu = rate_of(sweeping(*gpu, vram, vram.size()), 0.05);
  LinkProbe link{*gpu, host.for_link(), vram};
  speeds.link = link.alone(0.3);
  if (shares) std::tie(speeds.link_shared, speeds.host_shared) = link.beside(reading, speeds.link * 0.3);
  return speeds;
}

/// The best of several numbers of readers, each given the time of a few passes of a fast drive. `extents` are
/// Engine::on_disk(), and `direct` reads around the page cache.
inline double measure_disk_ceiling(const Placement& placement, std::vector<io::Extent> extents, bool direct) {
  detail::interleave_files(extents, [](const io::Extent& extent) { return extent.file; });
  double best = 0;
  for (const unsigned readers : {1U, 8U, 32U}) {
    const detail::DiskProbe probe{readers, placement.ram.budget - placement.ram.runtime, readers == 1 ? 2.0 : 10.0,
                                  direct};
    best = std::max(best, probe.measure(placement.files, extents));
  }
  return best;
}

}  // namespace ntx
