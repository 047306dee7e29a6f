// The machine that is planned for: this one, as far as no flag describes another.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/tool.hpp"
#include "ntx/model/options.hpp"
#include "plan/hardware.hpp"

namespace ntx::tool {

/// Where a speed comes from.
struct SpeedSource {
  const char* channel;
  const char* key;  ///< In JSON.
  std::string_view source;
};

class Machine {
 public:
  /// Adds its flags to `app`, which has an engine's already.
  explicit Machine(CLI::App& app) : pcie_flag_{app.get_option("--pcie")} {
    app.add_option_function<std::string>(
           "--gpu", [this](const std::string& name) { gpu_ = gpu_named(name); }, "Plan for this GPU, such as rtx3090")
        ->type_name("NAME");
    app.add_option_function<std::string>(
           "--memory", [this](const std::string& name) { memory_ = memory_bandwidth(name); },
           "Plan for this RAM, such as ddr5-6000, or ddr5-4800x8 for eight channels")
        ->type_name("NAME")
        ->excludes("--host-bw");
  }
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  /// Fills in what the names imply. Call it once, after parsing.
  void describe(Options& options) {
    tier::Speeds& speeds = options.speeds;
    std::optional<Pcie> pcie = *pcie_flag_ ? Pcie::parse(pcie_flag_->as<std::string>()) : std::nullopt;
    given_ = speeds;
    if (pcie) given_.link = 0;
    if (gpu_) {
      options.vram = options.vram.value_or(gpu_->usable_vram());
      if (given_.gpu == 0) speeds.gpu = gpu_->speed();
      // A card and its slot agree on what both can do.
      const Pcie slot = pcie.value_or(gpu_->pcie);
      pcie = Pcie{std::min(slot.generation, gpu_->pcie.generation), std::min(slot.lanes, gpu_->pcie.lanes)};
      if (given_.link == 0) speeds.link = pcie->speed();
    }
    if (memory_ > 0) speeds.host = 0.7 * memory_;
    if (memory_ > 0 && speeds.link > 0) {
      // The GPU's copies come out of the same RAM as the CPU's reads.
      const double both = 0.75 * memory_;
      speeds.link = std::min(speeds.link, both);
      speeds.link_shared = std::min(speeds.link, both / 2);
      speeds.host_shared = std::min(speeds.host, both - speeds.link_shared);
    }
    described_ = speeds;
  }

  void name_device(Placement& placement) const {
    if (gpu_ && placement.nearest == tier::Tier::vram) placement.device = gpu_->name;
  }

  /// Nothing measures this.
  static GpuArithmetic gpu_arithmetic(const Placement& placement) {
    constexpr GpuArithmetic a_byte{62, 100};  // An H200's, with the instructions that RTX cards have.
    const std::optional<NamedGpu> known = find_gpu(placement.device.substr(0, placement.device.find(" (")));
    const double bytes = placement.speeds.gpu;
    return known ? known->arithmetic() : GpuArithmetic{a_byte.quantised * bytes, a_byte.half * bytes};
  }

  /// Of the speeds that this placement depends on.
  std::vector<SpeedSource> sources(const Placement& placement) const {
    const auto source = [&](double tier::Speeds::* speed) {
      if (given_.*speed > 0) return "given";
      return described_.*speed > 0 || placement.speeds.*speed == tier::typical_speeds.*speed ? "assumed" : "measured";
    };
    const bool has_gpu = placement.nearest == tier::Tier::vram;
    std::vector<SpeedSource> sources;
    if (has_gpu) sources = {{"VRAM", "gpu", source(&tier::Speeds::gpu)}, {"PCIe", "link", source(&tier::Speeds::link)}};
    sources.push_back({"RAM", "host", source(&tier::Speeds::host)});
    if (reads_disk(placement)) sources.push_back({"disk", "disk", source(&tier::Speeds::disk)});
    if (has_gpu) sources.push_back({"the GPU's arithmetic", "gpu_arithmetic", "assumed"});
    return sources;
  }

  static bool reads_disk(const Placement& placement) {
    return placement.pass_bytes.disk + placement.streamed_bytes.disk > 0;
  }

 private:
  const CLI::Option* pcie_flag_;
  std::optional<NamedGpu> gpu_;
  double memory_ = 0;
  tier::Speeds given_;      // As numbers,
  tier::Speeds described_;  // or by name too.
};

}  // namespace ntx::tool
