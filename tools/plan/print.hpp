// An outlook, for people and for programs.
#pragma once

#include <ostream>
#include <string>

#include "common/report.hpp"
#include "plan/outlook.hpp"

namespace ntx::tool {

inline Json to_json(const Outlook& outlook) {
  const Placement& placement = outlook.placement;
  Json upgrades = Json::array();
  for (const auto& [memory, bytes, time] : outlook.upgrades) {
    upgrades.push_back({{"memory", memory == tier::Tier::vram ? "vram" : "ram"},
                        {"more_bytes", bytes},
                        {"predicted_tok_s", 1 / time.seconds},
                        {"bottleneck", time.bottleneck}});
  }
  Json sources = Json::object();
  for (const SpeedSource& speed : outlook.sources) sources[speed.key] = speed.source;
  return {
      {"device", placement.device},
      {"context", placement.context},
      {"batch", placement.batch},
      {"bytes", to_json(placement.bytes)},
      {"pass_bytes", to_json(placement.pass_bytes)},
      {"memory", {{"vram", to_json(placement.vram)}, {"ram", to_json(placement.ram)}}},
      {"cpu_share", placement.cpu_share(1)},
      {"speeds_gb_s", to_json(placement.speeds)},
      {"speed_sources", sources},
      {"predicted_tok_s", 1 / outlook.decode.seconds},
      {"bottleneck", outlook.decode.bottleneck},
      {"predicted_prefill_tok_s", outlook.prefill_rate},
      {"predicted_batch_tok_s", outlook.batch_rate},
      {"parallel", outlook.requests},
      {"predicted_tok_s_without_draft", 1 / outlook.without_draft.value_or(outlook.decode).seconds},
      {"predicted_tok_s_with_even_routers", 1 / outlook.with_even_routers.seconds},
      {"predicted_tok_s_with_q8_0_cache", outlook.with_q8_cache ? Json(1 / outlook.with_q8_cache->seconds) : Json()},
      {"experts", expert_slots(placement)},
      {"draft_layers", placement.draft_layers},
      {"mtp", placement.mtp},
      {"skipped", to_json(placement.skipped)},
      {"upgrades", upgrades}};
}

inline std::string describe(const tier::PassTime& time) {
  return util::concat(format_number(1 / time.seconds), " tok/s; the bottleneck is ", time.bottleneck);
}

inline void print_speeds(std::ostream& out, const Outlook& outlook) {
  tier::Speeds speeds = outlook.placement.speeds;
  if (outlook.placement.nearest != tier::Tier::vram) speeds = {.host = speeds.host, .disk = speeds.disk};
  if (!Machine::reads_disk(outlook.placement)) speeds.disk = 0;
  out << "speeds  " << describe(speeds) << '\n';
  for (const std::string_view source : {"measured", "given", "assumed"}) {
    std::string channels;
    for (const SpeedSource& speed : outlook.sources) {
      if (speed.source == source) channels += util::concat(channels.empty() ? "" : ", ", speed.channel);
    }
    if (!channels.empty()) out << "        " << source << ": " << channels << '\n';
  }
}

inline void print_alternatives(std::ostream& out, const Outlook& outlook) {
  if (outlook.with_q8_cache) out << "with --cache-type q8_0: " << describe(*outlook.with_q8_cache) << '\n';
  for (const auto& [memory, bytes, time] : outlook.upgrades) {
    out << "with " << format_size(bytes) << " more " << (memory == tier::Tier::vram ? "VRAM: " : "RAM: ")
        << describe(time) << '\n';
  }
}

inline void print_outlook(std::ostream& out, const Outlook& outlook) {
  print_placement(out, outlook.placement);
  print_speeds(out, outlook);
  out << "\nprefill about " << format_number(outlook.prefill_rate) << " tok/s\n"
      << "batch   about " << format_number(outlook.batch_rate) << " tok/s in all, for " << outlook.requests
      << " requests at once\n"
      << "decode  " << describe(outlook.decode) << '\n';
  if (outlook.with_even_routers.seconds > 1.01 * outlook.decode.seconds)
    out << "        if all experts are equally likely: " << format_number(1 / outlook.with_even_routers.seconds)
        << " tok/s\n";
  if (const auto& plain = outlook.without_draft) {
    out << "        that is without guesses. Given the draft's memory, it would be "
        << format_number(1 / plain->seconds) << " tok/s,\n        so the draft must give "
        << format_number(outlook.decode.seconds / plain->seconds) << " tokens a pass to pay for it\n";
  }
  print_alternatives(out, outlook);
}

}  // namespace ntx::tool
