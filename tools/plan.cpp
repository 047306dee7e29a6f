// ntx-plan: shows where a model would go, and how fast it could run there.
#include <iostream>

#include "common/options.hpp"
#include "common/report.hpp"
#include "ntx/model/preview.hpp"

namespace {

using namespace ntx;

void plan(const tool::EngineFlags& flags) {
  const Placement placement = preview<quant::All>(flags.model, flags.options, flags.policy(), flags.backend());
  const tier::Speeds& speeds = flags.options.speeds;
  const Limit limit = decode_limit(placement, speeds);
  if (flags.json) {
    tool::print_json({{"device", placement.device},
                      {"context", placement.context},
                      {"batch", placement.batch},
                      {"bytes", tool::to_json(placement.bytes)},
                      {"pass_bytes", tool::to_json(placement.pass_bytes)},
                      {"memory", {{"vram", tool::to_json(placement.vram)}, {"ram", tool::to_json(placement.ram)}}},
                      {"speeds_gb_s", tool::to_json(speeds)},
                      {"predicted_tok_s", limit.tokens_per_second},
                      {"bottleneck", limit.bottleneck}});
    return;
  }
  tool::print_placement(std::cout, placement);
  std::cout << "speed   up to " << tool::format_number(limit.tokens_per_second) << " tok/s; the bottleneck is "
            << limit.bottleneck << "\n        assuming VRAM " << speeds.gpu / 1e9 << ", PCIe " << speeds.link / 1e9
            << ", RAM " << speeds.host / 1e9 << " and disk " << speeds.disk / 1e9 << " GB/s; ntx-bench measures them\n";
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app{"Shows a model's placement, predicted speed and bottleneck, from its header alone.", "ntx-plan"};
  tool::EngineFlags flags{app};
  return tool::run(app, argc, argv, [&] { plan(flags); });
}
