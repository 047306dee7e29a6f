#include "common/report.hpp"

#include <cmath>
#include <iomanip>
#include <ostream>

namespace ntx::tool {
namespace {

void print_tier(std::ostream& out, const char* name, std::uint64_t bytes, std::uint64_t total,
                const MemoryUse* memory) {
  constexpr std::uint64_t width = 20;
  const std::uint64_t filled = (bytes * width + total / 2) / total;
  out << std::left << std::setw(8) << name << std::string(filled, '#') << std::string(width - filled, '.') << std::right
      << std::setw(11) << format_size(bytes) << " of weights";
  if (memory != nullptr) out << "; " << format_size(memory->total()) << " in all, of " << format_size(memory->budget);
  out << '\n';
}

std::string list(std::span<const std::uint32_t> numbers) {
  std::string text;
  for (const std::uint32_t number : numbers) text += util::concat(text.empty() ? "" : " ", number);
  return text;
}

void print_skipped(std::ostream& out, const SkippedLayers& skipped, std::uint32_t layers_left) {
  if (skipped.layers.empty()) return;
  out << "skip    lossy: " << skipped.layers.size() << " of " << skipped.layers.size() + layers_left
      << " layers are left out";
  out << (skipped.similarities.empty() ? "" : " (" + list(skipped.layers) + ")") << '\n';
  if (!skipped.cost) return;
  const auto [whole, perplexity, divergence, agreement, tokens] = *skipped.cost;
  out << "        on " << tokens << " held-out tokens: perplexity " << format_number(whole) << " -> "
      << format_number(perplexity)
      << util::concat(" (", std::showpos, std::fixed, std::setprecision(1), 100 * (perplexity / whole - 1), "%)")
      << ", KL divergence " << format_number(divergence) << ", top-1 agreement " << format_number(100 * agreement)
      << "%\n";
}

void print_draft(std::ostream& out, const Placement& placement) {
  if (const std::size_t layers = placement.draft_layers.size(); layers > 0)
    out << "draft   " << layers << " of the model's " << placement.model.layers << " layers, resident and whole\n";
  if (placement.ram.draft == 0) return;
  out << "draft   " << (placement.mtp ? "the MTP block " : "") << "takes "
      << (placement.vram.draft > 0 ? format_size(placement.vram.draft) + " of VRAM and " : "")
      << format_size(placement.ram.draft) << " of RAM\n";
}

void print_states(std::ostream& out, const Placement& placement) {
  const MemoryUse& near = placement.nearest == tier::Tier::vram ? placement.vram : placement.ram;
  if (placement.sequences > 0) {
    out << "state   " << format_size(near.states) << " for " << placement.sequences
        << (placement.sequences == 1 ? " sequence, " : " sequences, ") << format_size(near.checkpoints) << " for "
        << placement.checkpoints << (placement.checkpoints == 1 ? " checkpoint\n" : " checkpoints\n");
  }
  if (placement.table_bytes > 0)
    out << "table   " << format_size(placement.table_bytes) << " of n-grams stay on disk\n";
}

/// The experts that each tier starts with.
tier::Bytes count_experts(const Placement& placement) {
  tier::Bytes counts;
  for (const tier::Range& range : placement.plan.ranges) counts[range.tier] += range.rows;
  return counts;
}

/// One token's.
ExpertTraffic typical_traffic(const Placement& placement) {
  const double used = static_cast<double>(placement.model.experts_used) / placement.model.experts;
  return {tier::bytes_reached(placement.pass_bytes, used, 1, tier::Routers::typical)};
}

std::string describe_hits(const ExpertTraffic& traffic) {
  const auto percent = [&](tier::Tier tier) {
    return util::concat(std::fixed, std::setprecision(1), 100 * traffic.hit_rate(tier), '%');
  };
  return (traffic.found.vram > 0 ? "VRAM " + percent(tier::Tier::vram) + ", " : "") + "RAM " +
         percent(tier::Tier::ram) + ", disk " + percent(tier::Tier::disk);
}

void print_experts(std::ostream& out, const Placement& placement) {
  const ModelShape& model = placement.model;
  if (model.experts == 0) return;
  const tier::Bytes counts = count_experts(placement);
  out << "experts " << model.experts_used << " of " << model.experts << " a layer; "
      << (placement.nearest == tier::Tier::vram ? util::concat(counts.vram, " in VRAM, ") : "") << counts.ram
      << " in RAM, " << counts.disk << " on disk\n"
      << "        typical hit rates: " << describe_hits(typical_traffic(placement)) << '\n'
      << "        hit rates if all are equally likely: " << describe_hits({placement.pass_bytes}) << '\n';
  if (const std::uint64_t streamed = placement.streamed_bytes.total(); streamed > 0)
    out << "        " << format_size(streamed) << " of the other matrices do not fit, and stream in every pass\n";
}

}  // namespace

void print_placement(std::ostream& out, const Placement& placement) {
  const ModelShape& model = placement.model;
  const tier::Bytes& bytes = placement.bytes;
  const bool gpu = placement.nearest == tier::Tier::vram;
  out << "model   " << (model.name.empty() ? placement.files.front().filename().string() : model.name) << ": "
      << model.architecture << ", " << model.layers << " layers, " << format_size(bytes.total()) << '\n'
      << "device  " << placement.device << "; context " << placement.context << " (KV cache "
      << format_size(placement.vram.kv_cache + placement.ram.kv_cache) << "), batch " << placement.batch << '\n';
  print_states(out, placement);
  print_skipped(out, placement.skipped, model.layers);
  print_draft(out, placement);
  if (gpu) print_tier(out, "VRAM", bytes.vram, bytes.total(), &placement.vram);
  print_tier(out, "RAM", bytes.ram, bytes.total(), &placement.ram);
  print_tier(out, "disk", bytes.disk, bytes.total(), nullptr);
  print_experts(out, placement);
  if (!gpu || placement.pass_bytes.ram == 0) return;
  out << "share   the CPU multiplies " << std::lround(100 * placement.cpu_share(1))
      << "% of the RAM tier for one token, and " << std::lround(100 * placement.cpu_share(placement.batch)) << "% for "
      << placement.batch << '\n';
}

std::string describe(const tier::Speeds& speeds) {
  std::string text;
  for (const auto& [name, speed] :
       {std::pair{"VRAM ", speeds.gpu}, {"PCIe ", speeds.link}, {"RAM ", speeds.host}, {"disk ", speeds.disk}}) {
    if (speed > 0) text += (text.empty() ? "" : ", ") + (name + format_number(speed / 1e9));
  }
  text += " GB/s";
  if (speeds.host_shared == 0) return text;
  return text + "; PCIe and RAM at once " + format_number(speeds.link_shared / 1e9) + " + " +
         format_number(speeds.host_shared / 1e9);
}

std::string describe(const ExpertTraffic& traffic) {
  return traffic.found.total() > 0 ? " (experts from " + describe_hits(traffic) + ")" : "";
}

std::string describe_guesses(const Generation& generation) {
  return util::concat(format_number(tokens_per_pass(generation)), " tokens a pass; ", generation.accepted, " of ",
                      generation.drafted, " guesses accepted (",
                      format_number(100 * rate(generation.accepted, generation.drafted)), "%)");
}

Json to_json(const SkippedLayers& skipped) {
  if (skipped.layers.empty() && skipped.similarities.empty()) return nullptr;
  Json json{{"lossy", !skipped.layers.empty()}, {"layers", skipped.layers}, {"similarities", skipped.similarities}};
  if (!skipped.cost) return json;
  const auto [whole, perplexity, divergence, agreement, tokens] = *skipped.cost;
  json.update({{"whole_perplexity", whole},
               {"perplexity", perplexity},
               {"kl_divergence", divergence},
               {"top1_agreement", agreement},
               {"held_out_tokens", tokens}});
  return json;
}

Json to_json(const ExpertTraffic& traffic) {
  if (traffic.found.total() == 0) return nullptr;
  return {{"hit_rate",
           {{"vram", traffic.hit_rate(tier::Tier::vram)},
            {"ram", traffic.hit_rate(tier::Tier::ram)},
            {"disk", traffic.hit_rate(tier::Tier::disk)}}},
          {"bytes", to_json(traffic.found)},
          {"cpu_bytes", traffic.on_cpu},
          {"bytes_read_in_vain", traffic.read_in_vain}};
}

Json expert_slots(const Placement& placement) {
  if (placement.model.experts == 0) return nullptr;
  return {{"per_layer", placement.model.experts},
          {"used", placement.model.experts_used},
          {"count", to_json(count_experts(placement))},
          {"streamed_matrix_bytes", placement.streamed_bytes.total()},
          {"typical_hit_rate", to_json(typical_traffic(placement))["hit_rate"]},
          {"even_hit_rate", to_json(ExpertTraffic{placement.pass_bytes})["hit_rate"]}};
}

Json to_json(const tier::Bytes& bytes) { return {{"vram", bytes.vram}, {"ram", bytes.ram}, {"disk", bytes.disk}}; }

Json to_json(const MemoryUse& memory) {
  return {{"budget", memory.budget},          {"total", memory.total()},   {"weights", memory.weights},
          {"kv_cache", memory.kv_cache},      {"scratch", memory.scratch}, {"ring", memory.ring},
          {"runtime", memory.runtime},        {"draft", memory.draft},     {"states", memory.states},
          {"checkpoints", memory.checkpoints}};
}

Json to_json(const tier::Speeds& speeds) {
  Json json = Json::object();
  for (const auto& [name, speed] : {std::pair{"gpu", speeds.gpu},
                                    {"link", speeds.link},
                                    {"host", speeds.host},
                                    {"disk", speeds.disk},
                                    {"link_shared", speeds.link_shared},
                                    {"host_shared", speeds.host_shared}}) {
    if (speed > 0) json[name] = speed / 1e9;
  }
  return json;
}

std::string format_number(double value) {
  return util::concat(std::fixed, std::setprecision(value < 1 ? 3 : value < 10 ? 2 : value < 100 ? 1 : 0), value);
}

}  // namespace ntx::tool
