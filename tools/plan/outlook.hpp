// All that ntx-plan has to say of one model on one machine.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/cache_advice.hpp"
#include "common/header_files.hpp"
#include "common/options.hpp"
#include "ntx/gguf/reader.hpp"
#include "ntx/preview.hpp"
#include "plan/forecast.hpp"
#include "plan/machine.hpp"

namespace ntx::tool {

/// A model's file, or only its headers.
struct PlannedModel {
  std::string path;
  std::vector<HeaderFile> headers{};
};

struct Upgrade {
  tier::Tier memory;
  std::uint64_t bytes;
  tier::PassTime time;
};

struct Outlook {
  Placement placement;
  std::uint64_t file_bytes = 0;
  double bits_a_weight = 0;
  tier::PassTime decode{};
  tier::PassTime with_even_routers{};
  double prefill_rate = 0;
  std::uint32_t requests = 0;
  double batch_rate = 0;
  std::vector<SpeedSource> sources{};
  std::vector<Upgrade> upgrades{};
  std::optional<tier::PassTime> without_draft{};  ///< What the same budgets would give, if there is a drafter.
  std::optional<tier::PassTime> with_q8_cache{};  ///< If that would be noticeably faster.
};

class Forecaster {
 public:
  Forecaster(const EngineFlags& flags, const Machine& machine) : flags_{flags}, machine_{machine} {}

  /// The placement and its speeds.
  Outlook outlook(const PlannedModel& model) const try {
    Outlook outlook{place(model, flags_.options)};
    Placement& placement = outlook.placement;
    machine_.name_device(placement);
    const gguf::Header header =
        with_backend(model, [&](auto backend) { return gguf::read_header(backend, model.path); });
    outlook.file_bytes = header.file_bytes();
    const LayerWeights weights = LayerWeights::of(header);
    const PassForecast forecast{placement, weights, Machine::gpu_arithmetic(placement)};
    outlook.bits_a_weight = weights.bits_each();
    outlook.decode = predict(placement);
    outlook.with_even_routers = pass_time(placement, placement.speeds, 1, tier::Routers::even);
    outlook.prefill_rate = forecast.prefill();
    outlook.requests = std::min(requests(placement), placement.batch);
    outlook.batch_rate = forecast.batch(outlook.requests);
    outlook.sources = machine_.sources(placement);
    return outlook;
  } catch (const BudgetError& error) {
    throw with_cache_advice(error, flags_.options);
  }

  /// Adds what other budgets and flags would give.
  void add_alternatives(Outlook& outlook, const PlannedModel& model) const {
    const Placement& placement = outlook.placement;
    outlook.upgrades = upgrades(placement);
    Options again = flags_.options;
    again.remeasure = false;
    again.on_note = {};
    if (again.speculation.enabled() || placement.mtp) {
      Options plain = again;
      plain.speculation = {.mtp = false};
      outlook.without_draft = predict(place(model, plain));
    }
    constexpr std::uint32_t q8_block = 32;
    const bool overflows = placement.pass_bytes[placement.nearest] < placement.pass_bytes.total();
    if (!overflows || again.cache_type != CacheType::f16 || placement.model.head_size % q8_block != 0) return;
    again.cache_type = CacheType::q8_0;
    again.ram = placement.ram.budget;
    again.speeds = placement.speeds;
    if (placement.nearest != tier::Tier::vram) again.device = DeviceChoice::cpu;
    if (placement.nearest == tier::Tier::vram) again.vram = placement.vram.budget;
    constexpr double least_gain = 1.05;
    const tier::PassTime time = predict(place(model, again));
    if (time.seconds * least_gain < outlook.decode.seconds) outlook.with_q8_cache = time;
  }

 private:
  template <class Use>
  std::invoke_result_t<Use, HeaderFiles> with_backend(const PlannedModel& model, const Use& use) const {
    return model.headers.empty() ? use(flags_.backend()) : use(HeaderFiles{model.headers});
  }

  Placement place(const PlannedModel& model, Options options) const {
    // Without the file, there is no drive to measure.
    if (!model.headers.empty() && options.speeds.disk == 0) options.speeds.disk = tier::typical_speeds.disk;
    return with_backend(model, [&](auto backend) {
      return preview<quant::All>(model.path, options, flags_.policy(), std::move(backend));
    });
  }

  /// As --parallel says, or else as ntx-batch would choose.
  std::uint32_t requests(const Placement& placement) const {
    constexpr std::uint32_t usual_with_state = 8;
    if (flags_.options.sequences > 0) return flags_.options.sequences;
    return placement.sequences > 0 ? usual_with_state : Options::usual_parallel;
  }

  /// In steps of the sizes that memory is sold in, up to the one after which more would not help.
  std::vector<Upgrade> upgrades(const Placement& placement) const {
    std::vector<Upgrade> found;
    const auto consider = [&](tier::Tier memory, std::uint64_t shortfall) {
      const std::uint64_t enough = util::round_up(shortfall + mib(1), shortfall < gib(1) ? mib(64) : gib(1));
      for (std::uint64_t step = gib(8), bytes = 0; shortfall > 0 && bytes < enough; step *= 2) {
        bytes = std::min(step, enough);
        Placement larger = placement;
        (memory == tier::Tier::vram ? larger.budget.vram : larger.budget.ram) += bytes;
        larger.plan = flags_.policy().plan(larger.tensors, larger.budget, larger.speeds);
        larger.pass_bytes = tier::count_bytes(larger.plan, larger.tensors);
        found.push_back({memory, bytes, predict(larger)});
      }
    };
    consider(tier::Tier::ram, placement.pass_bytes.disk);
    if (placement.nearest == tier::Tier::vram)
      consider(tier::Tier::vram, placement.pass_bytes.ram + placement.pass_bytes.disk);
    return found;
  }

  const EngineFlags& flags_;
  const Machine& machine_;
};

}  // namespace ntx::tool
