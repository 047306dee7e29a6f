// ntx-bench: a model's speed, beside the machine's ceilings.
#include <algorithm>
#include <iostream>
#include <random>
#include <vector>

#include "common/options.hpp"
#include "common/report.hpp"
#include "ntx/stream/ceilings.hpp"

namespace {

using namespace ntx;
using tool::format_number;

struct Workload {
  int prompt = -1;
  int decode = 32;
  int repetitions = 3;
};

struct Result {
  Placement placement;
  std::vector<detail::Extent> on_disk;
  std::string io;
  double load_seconds = 0;
  double prompt_rate = 0;
  double decode_rate = 0;
  std::uint64_t peak_ram = 0;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

Result time_engine(const tool::EngineFlags& flags, Workload& work) {
  const detail::Stopwatch loading;
  Engine<> engine = flags.load();
  Result result{.placement = engine.placement(), .io = engine.describe_io(), .load_seconds = loading.seconds()};
  const auto context = static_cast<int>(engine.context());
  if (work.prompt < 0) work.prompt = std::clamp(context - work.decode, 0, 512);
  if (work.prompt > context - work.decode) {
    throw UsageError{detail::concat("-p and -n add up to more than the context of ", context, "; raise -c")};
  }

  std::mt19937 random{1};
  std::vector<Token> tokens(std::max(work.prompt + work.decode, 1));
  for (Token& token : tokens) token = static_cast<Token>(random() % result.placement.model.vocabulary);
  const std::span all{tokens};
  engine.feed(all.first(1));  // Warms up.

  std::vector<double> prompt_rates;
  std::vector<double> decode_rates;
  for (int repetition = 0; repetition < work.repetitions; ++repetition) {
    engine.truncate(0, 0);
    const detail::Stopwatch prompting;
    if (work.prompt > 0) engine.feed(all.first(work.prompt));
    prompt_rates.push_back(work.prompt > 0 ? work.prompt / prompting.seconds() : 0);
    const detail::Stopwatch decoding;
    for (int step = 0; step < work.decode; ++step) engine.feed(all.subspan(work.prompt + step, 1));
    decode_rates.push_back(work.decode > 0 ? work.decode / decoding.seconds() : 0);
  }
  result.prompt_rate = median(prompt_rates);
  result.decode_rate = median(decode_rates);
  result.peak_ram = detail::peak_ram();
  for (const detail::Segment& segment : engine.segments()) {
    if (segment.data == nullptr && segment.matrix < result.placement.tensors.size())
      result.on_disk.push_back(segment.extent);
  }
  return result;
}

/// Those of the channels in use; the others are 0. The engine is gone by now, so the probes fit its budgets.
tier::Speeds measure_ceilings(const Result& result, const Options& options) {
  const Placement& placement = result.placement;
  const std::uint64_t ram = (placement.ram.budget - placement.ram.runtime) / 2;
  tier::Speeds speeds{0, 0, 0, 0};
  if (placement.nearest == tier::Tier::vram) {
    const auto gpu = detail::make_cuda_device();
    const std::uint64_t vram = placement.vram.budget - placement.vram.runtime;
    speeds.gpu = gpu->measure_bandwidth(std::min(vram, gib(2)));
    speeds.link = detail::measure_link(*gpu, std::min({vram, ram, mib(256)}));
  } else {
    speeds.host = detail::make_cpu_device(detail::checked(options).threads)->measure_bandwidth(std::min(ram, gib(2)));
  }
  if (result.on_disk.empty()) return speeds;
  for (const unsigned readers : {1U, 8U, 32U}) {
    const std::uint64_t piece = std::clamp(detail::round_down(ram / readers, detail::page_bytes), kib(4), mib(4));
    const double seconds = readers == 1 ? 1 : 4;
    speeds.disk = std::max(speeds.disk, detail::measure_disk(placement.files, result.on_disk, readers, piece, seconds));
  }
  return speeds;
}

void bench(tool::EngineFlags& flags, Workload work) {
  const std::uint32_t needed = static_cast<std::uint32_t>(std::max(work.prompt, 0)) + work.decode;
  if (flags.options.context == 0 && needed > 4096) flags.options.context = needed;
  const Result result = time_engine(flags, work);
  const tier::Speeds ceilings = measure_ceilings(result, flags.options);
  const Limit limit = decode_limit(result.placement, ceilings);
  const double fraction = result.decode_rate / limit.tokens_per_second;

  if (flags.json) {
    tool::print_json({{"device", result.placement.device},
                      {"io", result.io},
                      {"prompt_tokens", work.prompt},
                      {"decode_tokens", work.decode},
                      {"prompt_tok_s", result.prompt_rate},
                      {"decode_tok_s", result.decode_rate},
                      {"limit_tok_s", limit.tokens_per_second},
                      {"bottleneck", limit.bottleneck},
                      {"fraction", fraction},
                      {"ceilings_gb_s", tool::to_json(ceilings)},
                      {"bytes", tool::to_json(result.placement.bytes)},
                      {"pass_bytes", tool::to_json(result.placement.pass_bytes)},
                      {"load_s", result.load_seconds},
                      {"peak_ram", result.peak_ram}});
    return;
  }
  std::cout << "load      " << format_number(result.load_seconds) << " s; peak RAM " << format_size(result.peak_ram)
            << '\n';
  std::cout << "ceilings ";
  for (const auto& [name, speed] :
       {std::pair{"VRAM", ceilings.gpu}, {"PCIe", ceilings.link}, {"RAM", ceilings.host}, {"disk", ceilings.disk}}) {
    if (speed > 0) std::cout << ' ' << name << ' ' << format_number(speed / 1e9) << " GB/s;";
  }
  std::cout << " limit " << format_number(limit.tokens_per_second) << " tok/s, set by " << limit.bottleneck << '\n';
  if (work.prompt > 0)
    std::cout << "prompt    " << work.prompt << " tokens at " << format_number(result.prompt_rate) << " tok/s\n";
  if (work.decode > 0) {
    std::cout << "decode    " << work.decode << " tokens at " << format_number(result.decode_rate) << " tok/s, "
              << format_number(100 * fraction) << "% of the limit\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app{"Times a prompt of random tokens, then decoding after it, and measures the machine's ceilings.",
               "ntx-bench"};
  tool::EngineFlags flags{app};
  Workload work;
  app.add_option("-p,--n-prompt", work.prompt, "Tokens of prompt (default: 512, or what the context allows)")
      ->check(tool::at_least(0));
  app.add_option("-n,--n-gen", work.decode, "Tokens to decode")->check(tool::at_least(0))->capture_default_str();
  app.add_option("-r,--repetitions", work.repetitions, "Runs, of which the median counts")
      ->check(tool::at_least(1))
      ->capture_default_str();
  return tool::run(app, argc, argv, [&] { bench(flags, work); });
}
