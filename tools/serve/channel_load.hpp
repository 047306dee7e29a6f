// How many bytes of weights a pass sends through each channel. The engine counts them only for experts; for the other
// matrices they follow from the plan, since every pass reads each of them once.
#pragma once

#include <cstdint>

#include "ntx/plan/placement.hpp"
#include "ntx/tier/expert_traffic.hpp"

namespace ntx::tool {

struct ChannelLoad {
  double gpu = 0;  ///< Multiplied by the GPU.
  double pcie = 0;
  double cpu = 0;  ///< Multiplied by the CPU.
  double disk = 0;

  /// `experts` is what that pass added to the engine's count.
  void add_pass(const Placement& plan, std::uint32_t rows, const ExpertTraffic& experts) {
    tier::Bytes matrices = plan.pass_bytes;
    if (plan.model.experts > 0) {
      matrices = plan.streamed_bytes;
      matrices[plan.nearest] += plan.resident_bytes;
    }
    const auto all = static_cast<double>(matrices.total() + experts.found.total());
    disk += static_cast<double>(matrices.disk + experts.found.disk + experts.read_in_vain);
    if (plan.nearest != tier::Tier::vram) {
      cpu += all;
      return;
    }
    const double on_cpu =
        plan.cpu_share(rows) * static_cast<double>(matrices.ram) + static_cast<double>(experts.on_cpu);
    cpu += on_cpu;
    gpu += all - on_cpu;
    pcie += all - on_cpu - static_cast<double>(matrices.vram + experts.found.vram);
  }
};

}  // namespace ntx::tool
