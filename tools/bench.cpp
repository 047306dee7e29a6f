// ntx-bench: a model's speed, beside the machine's ceilings.
#include <algorithm>
#include <iostream>
#include <optional>
#include <random>
#include <vector>

#include "bench/ceilings.hpp"
#include "bench/system.hpp"
#include "common/options.hpp"
#include "common/report.hpp"
#include "ntx/core/host_limits.hpp"
#include "ntx/core/stopwatch.hpp"
#include "ntx/io/read_range.hpp"

namespace {

using namespace ntx;
using tool::format_number;

struct Workload {
  int prompt = -1;
  int decode = 32;
  int repetitions = 3;
};

/// The means of a round of speculation.
struct Round {
  double guesses = 0;
  double draft_seconds = 0;
  double check_seconds = 0;
  double tokens = 0;
  double speed_up = 0;  ///< Over plain decoding by the same engine.
};

struct Result {
  Placement placement;
  std::vector<io::Extent> on_disk;
  std::string io;
  bool direct_reads = false;
  double load_seconds = 0;
  double prompt_rate = 0;
  double decode_rate = 0;
  double overall_decode_rate = 0;  ///< Over all repetitions, like the next two.
  ExpertTraffic prompt_experts;
  ExpertTraffic decode_experts;
  std::optional<Round> round;
  std::uint64_t peak_ram = 0;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

/// Plain decoding goes before and after, so that a machine's drift cancels. The callback ends each text, since a limit
/// on the tokens would cut the last trees short.
Round time_rounds(Engine<>& engine, std::span<const Token> prompt, int tokens, bool simulated) {
  // Greedy text from random weights goes round a few tokens, whose experts would all be cached.
  const Sampling sampling =
      simulated ? Sampling{.temperature = 100, .top_p = 1, .min_p = 0} : Sampling{.temperature = 0};
  std::uint64_t seed = 0;
  const auto generate = [&](bool speculate, int left) {
    GenerateOptions options{.sampling = sampling, .ignore_end = true, .speculate = speculate};
    options.sampling.seed = ++seed;
    return engine.generate(prompt, options, [&](std::string_view) { return left-- > 0; });
  };
  const Generation before = generate(false, (tokens + 1) / 2);
  const Generation made = generate(true, tokens);
  const Generation after = generate(false, (tokens + 1) / 2);
  const double plain =
      tool::rate(before.decode_passes + after.decode_passes, before.decode_seconds + after.decode_seconds);
  const auto rounds = static_cast<double>(std::max<std::size_t>(made.decode_passes, 1));
  return {made.drafted / rounds, made.draft_seconds / rounds, (made.decode_seconds - made.draft_seconds) / rounds,
          tool::decoded_tokens(made) / rounds,
          plain > 0 ? tool::rate(tool::decoded_tokens(made), made.decode_seconds) / plain : 0};
}

Result time_engine(const tool::EngineFlags& flags, Workload& work) {
  flags.model_path();  // A download is no part of the load's time.
  const util::Stopwatch loading;
  Engine<> engine = flags.load([&](const Planned& planned) {
    const auto context = static_cast<int>(planned.placement.context);
    if (work.prompt < 0) work.prompt = std::clamp(context - work.decode, 0, 512);
    if (work.prompt > context - work.decode) {
      throw UsageError{util::concat("-p and -n add up to more than the context of ", context, "; raise -c")};
    }
  });
  Result result{.placement = engine.placement(),
                .on_disk = engine.on_disk(),
                .io = engine.describe_io(),
                .direct_reads = engine.io_alignment() > 1,
                .load_seconds = loading.seconds()};

  std::mt19937 random{1};
  std::vector<Token> tokens(std::max(work.prompt + work.decode, 1));
  const std::span all{tokens};
  engine.feed(all.first(1));  // Warms up.

  std::vector<double> prompt_rates;
  std::vector<double> decode_rates;
  double decode_seconds = 0;
  for (int repetition = 0; repetition < work.repetitions; ++repetition) {
    // New ones each time, or a cache of experts would learn them.
    for (Token& token : tokens) token = static_cast<Token>(random() % result.placement.model.vocabulary);
    engine.truncate(0, 0);
    const ExpertTraffic before = engine.expert_traffic();
    const util::Stopwatch prompting;
    if (work.prompt > 0) engine.feed(all.first(work.prompt));
    prompt_rates.push_back(work.prompt > 0 ? work.prompt / prompting.seconds() : 0);
    const ExpertTraffic between = engine.expert_traffic();
    const util::Stopwatch decoding;
    for (int step = 0; step < work.decode; ++step) engine.feed(all.subspan(work.prompt + step, 1));
    decode_rates.push_back(work.decode > 0 ? work.decode / decoding.seconds() : 0);
    decode_seconds += decoding.seconds();
    result.prompt_experts += between - before;
    result.decode_experts += engine.expert_traffic() - between;
  }
  result.prompt_rate = median(prompt_rates);
  result.decode_rate = median(decode_rates);
  result.overall_decode_rate = tool::rate(std::size_t{1} * work.decode * work.repetitions, decode_seconds);
  const Speculation& speculation = flags.options.speculation;
  if ((speculation.enabled() || result.placement.mtp) && work.decode > 0) {
    result.round = time_rounds(engine, all.first(std::max(work.prompt, 1)), work.decode * work.repetitions,
                               speculation.simulated_acceptance.has_value());
  }
  result.peak_ram = util::peak_ram();
  return result;
}

/// The file's name and the name in it are the user's.
void print_report_head(const Result& result, unsigned gpu) {
  tool::print_system(std::cout, result.placement, gpu);
  Placement unnamed = result.placement;
  const ModelShape& shape = unnamed.model;
  unnamed.model.name =
      util::concat("width ", shape.width, ", FFN ", shape.ffn_width, ", vocabulary ", shape.vocabulary);
  tool::print_placement(std::cout, unnamed);
  std::cout << '\n';
}

void bench(tool::EngineFlags& flags, Workload work, bool report) {
  if (report && flags.json) throw UsageError{"--report and --json would both write to stdout"};
  const std::uint32_t needed = static_cast<std::uint32_t>(std::max(work.prompt, 0)) + work.decode;
  if (flags.options.context == 0 && needed > Options::usual_context) flags.options.context = needed;
  const Result result = time_engine(flags, work);
  tier::Speeds ceilings = measure_memory_ceilings(result.placement, flags.options);
  // A bound drive has no files to read plainly, so the plan's measurement through the backend must do.
  if (!result.on_disk.empty())
    ceilings.disk = flags.reads_paths() ? measure_disk_ceiling(result.placement, result.on_disk, result.direct_reads)
                                        : result.placement.speeds.disk;
  const tier::PassTime limit = result.placement.model.experts > 0
                                   ? tool::shortest_mixture_pass(result.placement, result.decode_experts,
                                                                 work.decode * work.repetitions, ceilings)
                                   : tool::shortest_pass(result.placement, result.placement.pass_bytes, ceilings);
  // A cache of experts warms up, so its limit holds only for the very tokens whose misses were counted.
  const double fraction =
      (result.placement.model.experts > 0 ? result.overall_decode_rate : result.decode_rate) * limit.seconds;
  const std::optional<double> acceptance = flags.options.speculation.simulated_acceptance;

  if (flags.json) {
    tool::Json round;
    if (result.round)
      round = {{"guesses", result.round->guesses},
               {"draft_s", result.round->draft_seconds},
               {"check_s", result.round->check_seconds},
               {"tokens", result.round->tokens},
               {"simulated_acceptance", acceptance ? tool::Json(*acceptance) : tool::Json{}},
               {"speed_up", result.round->speed_up}};
    tool::print_json({{"device", result.placement.device},
                      {"io", result.io},
                      {"prompt_tokens", work.prompt},
                      {"decode_tokens", work.decode},
                      {"repetitions", work.repetitions},
                      {"prompt_tok_s", result.prompt_rate},
                      {"decode_tok_s", result.decode_rate},
                      {"cpu_share", result.placement.cpu_share(1)},
                      {"limit_tok_s", 1 / limit.seconds},
                      {"bottleneck", limit.bottleneck},
                      {"fraction", fraction},
                      {"ceilings_gb_s", tool::to_json(ceilings)},
                      {"bytes", tool::to_json(result.placement.bytes)},
                      {"pass_bytes", tool::to_json(result.placement.pass_bytes)},
                      {"prompt_experts", tool::to_json(result.prompt_experts)},
                      {"decode_experts", tool::to_json(result.decode_experts)},
                      {"round", round},
                      {"skipped", tool::to_json(result.placement.skipped)},
                      {"load_s", result.load_seconds},
                      {"peak_ram", result.peak_ram}});
    return;
  }
  if (report) print_report_head(result, flags.options.main_gpu);
  std::cout << "load      " << format_number(result.load_seconds) << " s; peak RAM " << format_size(result.peak_ram)
            << '\n';
  std::cout << "ceilings  " << tool::describe(ceilings)
            << (ceilings.disk > 0 && !result.direct_reads ? ", through the page cache" : "") << "\nlimit     "
            << format_number(1 / limit.seconds) << " tok/s, set by " << limit.bottleneck << '\n';
  if (work.prompt > 0)
    std::cout << "prompt    " << work.prompt << " tokens at " << format_number(result.prompt_rate) << " tok/s"
              << tool::describe(result.prompt_experts) << '\n';
  if (work.decode > 0) {
    std::cout << "decode    " << work.decode << " tokens at " << format_number(result.decode_rate) << " tok/s, "
              << format_number(100 * fraction) << "% of the limit" << tool::describe(result.decode_experts) << '\n';
  }
  if (!result.round) return;
  const auto [guesses, draft_seconds, check_seconds, tokens, speed_up] = *result.round;
  std::cout << "round     " << format_number(1e3 * draft_seconds) << " ms to draft and "
            << format_number(1e3 * check_seconds) << " to check " << format_number(guesses) << " guesses: the time of "
            << format_number((draft_seconds + check_seconds) * result.decode_rate) << " tokens, for "
            << format_number(tokens) << "; " << format_number(speed_up) << " times plain decoding"
            << (acceptance ? ", with a simulated acceptance of " + format_number(*acceptance) : "") << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app{"Times a prompt of random tokens, then decoding after it, and measures the machine's ceilings.",
               "ntx-bench"};
  tool::EngineFlags flags{app};
  flags.add_speculation(app);
  app.add_option("--draft-accept", flags.options.speculation.simulated_acceptance,
                 "Simulate acceptance: take the drafter's first choice with this probability");
  Workload work;
  app.add_option("-p,--n-prompt", work.prompt, "Tokens of prompt (default: 512, or what the context allows)")
      ->transform(tool::at_least(0));
  app.add_option("-n,--n-gen", work.decode, "Tokens to decode")->transform(tool::at_least(0))->capture_default_str();
  app.add_option("-r,--repetitions", work.repetitions, "Runs, of which the median counts")
      ->transform(tool::at_least(1))
      ->capture_default_str();
  bool report = false;
  app.add_flag("--report", report, "Also print the hardware, the versions and the plan, without any path or name");
  return tool::run(app, argc, argv, [&] { bench(flags, work, report); });
}
