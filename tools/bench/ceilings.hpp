// What the machine's channels can do at best, and the speed that this allows.
#pragma once

#include <algorithm>
#include <span>
#include <tuple>
#include <vector>

#include "ntx/experts/traffic.hpp"
#include "ntx/model/placement.hpp"
#include "ntx/stream/disk_probe.hpp"
#include "ntx/stream/probe.hpp"

namespace ntx::tool {

/// Plain reads and copies, without arithmetic. Channels that the placement does not use are left at 0. The buffers
/// fit in its budgets, so call it when the engine is gone.
inline tier::Speeds measure_memory_ceilings(const Placement& placement, unsigned threads) {
  using namespace detail;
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
  const auto gpu = placement.nearest == tier::Tier::vram ? make_cuda_device() : nullptr;
  const HostBuffer host = probe_buffer(gpu ? *gpu : *cpu, buffer_bytes(placement.ram), threads);
  const Work reading = sweeping(*cpu, host.span(), mib(16) * threads);
  const bool shares = placement.cpu_share(1) > 0;

  tier::Speeds speeds;
  if (!gpu || shares) speeds.host = rate_of(reading, 0.3);
  if (!gpu) return speeds;
  const DeviceMemory memory = gpu->allocate(buffer_bytes(placement.vram));
  const std::span vram{memory.get(), buffer_bytes(placement.vram)};
  speeds.gpu = rate_of(sweeping(*gpu, vram, vram.size()), 0.05);
  LinkProbe link{*gpu, host.span(), vram};
  speeds.link = link.alone(0.3);
  if (shares) std::tie(speeds.link_shared, speeds.host_shared) = link.beside(reading, speeds.link * 0.3);
  return speeds;
}

/// The best of several numbers of readers, each given the time of a few passes of a fast drive.
inline double measure_disk_ceiling(const Placement& placement, std::vector<detail::Extent> extents, bool direct) {
  detail::interleave_files(extents, [](const detail::Extent& extent) { return extent.file; });
  double best = 0;
  for (const unsigned readers : {1U, 8U, 32U}) {
    const detail::DiskProbe probe{readers, placement.ram.budget - placement.ram.runtime, readers == 1 ? 2.0 : 10.0,
                                  direct};
    best = std::max(best, probe.measure(placement.files, extents));
  }
  return best;
}

inline tier::PassTime channel(std::string_view name, double load, double speed) {
  return {load > 0 ? load / speed : 0, name};
}

inline tier::PassTime slowest(std::initializer_list<tier::PassTime> times) {
  return std::ranges::max(times, {}, &tier::PassTime::seconds);
}

/// The channels work at once, so the slowest sets the pace.
inline tier::PassTime shortest_pass(const Placement& placement, const tier::Bytes& bytes,
                                    const tier::Speeds& ceilings) {
  const tier::PassTime disk = channel("disk", bytes.disk, ceilings.disk);
  if (placement.nearest != tier::Tier::vram) return slowest({channel("RAM", bytes.total(), ceilings.host), disk});
  const double overflow = bytes.ram + bytes.disk;
  if (placement.cpu_share(1) == 0) {
    return slowest({channel("VRAM", bytes.total(), ceilings.gpu), channel("PCIe", overflow, ceilings.link), disk});
  }
  const double together = std::max({ceilings.link_shared + ceilings.host_shared, ceilings.link, ceilings.host});
  return slowest({channel("VRAM", bytes.vram, ceilings.gpu), channel("CPU and PCIe", overflow, together),
                  channel("PCIe", bytes.disk, ceilings.link), disk});
}

/// A mixture's mean token, by where `tokens` of them found their experts. The resident matrices come before the
/// router's choice, so their time adds to that of the experts, unless the disk sets the pace.
inline tier::PassTime shortest_mixture_pass(const Placement& placement, const ExpertTraffic& traffic,
                                            std::uint64_t tokens, const tier::Speeds& ceilings) {
  tokens = std::max<std::uint64_t>(tokens, 1);
  const tier::Bytes bytes{traffic.found.vram / tokens, traffic.found.ram / tokens, traffic.found.disk / tokens};
  const tier::PassTime experts = shortest_pass(placement, bytes, ceilings);
  if (experts.bottleneck == "disk") return experts;
  const bool gpu = placement.nearest == tier::Tier::vram;
  const tier::PassTime resident =
      channel(gpu ? "VRAM" : "RAM", placement.resident_bytes, gpu ? ceilings.gpu : ceilings.host);
  return {experts.seconds + resident.seconds, slowest({experts, resident}).bottleneck};
}

}  // namespace ntx::tool
