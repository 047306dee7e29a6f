// ntx-batch: continues every prompt of a JSON Lines file, many at a time.
#include <unistd.h>

#include <iomanip>
#include <iostream>
#include <optional>

#include "common/chat_flags.hpp"
#include "common/options.hpp"
#include "common/report.hpp"
#include "common/sampling_flags.hpp"
#include "ntx/batch_file.hpp"
#include "ntx/core/host_limits.hpp"
#include "ntx/text/tokenizer.hpp"

namespace ntx_batch {
namespace {

using namespace ntx;

struct Files {
  std::string input;
  std::string output;
};

std::string format_time(double seconds) {
  const auto whole = static_cast<long>(std::min(seconds + 0.5, 1e9));
  return util::concat(whole / 3600, ':', std::setfill('0'), std::setw(2), whole / 60 % 60, ':', std::setw(2),
                      whole % 60);
}

double token_rate(const BatchProgress& progress) { return tool::rate(progress.new_tokens, progress.seconds); }

/// One line that is redrawn on a terminal; in a log, a line now and then.
class ProgressLine {
 public:
  ~ProgressLine() { erase(); }

  void show(const BatchProgress& progress) {
    if (progress.seconds < next_) return;
    next_ = progress.seconds + (on_terminal_ ? 0.2 : std::clamp(progress.seconds / 2, 1.0, 60.0));
    erase();
    std::cerr << progress.done << " of " << progress.requests << " done; " << tool::format_number(token_rate(progress))
              << " tok/s; "
              << (progress.seconds_left ? format_time(*progress.seconds_left) + " left" : "time left unknown")
              << (on_terminal_ ? "" : "\n");
  }

 private:
  void erase() const { std::cerr << (on_terminal_ ? "\r\033[K" : ""); }

  bool on_terminal_ = ::isatty(STDERR_FILENO) == 1;
  double next_ = 0;
};

std::string describe_errors(const BatchFileReport& result) {
  return util::concat("lines with errors: ", result.errors, ", first ", util::escape_controls(result.first_error));
}

void report(const BatchFileReport& result, const Placement& placement, const ExpertTraffic& experts, bool json) {
  const BatchProgress& progress = result.progress;
  std::cerr << progress.done << " done in " << format_time(progress.seconds) << ", and " << result.earlier
            << " before; " << progress.computed_prompt_tokens << " of " << progress.prompt_tokens
            << " prompt tokens computed; " << progress.new_tokens << " new at "
            << tool::format_number(token_rate(progress)) << " tok/s" << tool::describe(experts) << '\n';
  if (result.redone > 0) std::cerr << "results redone, which a lower limit had cut off: " << result.redone << '\n';
  if (result.cut_off > 0) {
    std::cerr << "results cut off by max_tokens, -n or -c: " << result.cut_off
              << "; a rerun with a larger -n or -c redoes those that these cut off\n";
  }
  if (result.errors > 0) std::cerr << describe_errors(result) << '\n';
  if (!json) return;
  tool::print_json({{"done", progress.done},
                    {"earlier", result.earlier},
                    {"errors", result.errors},
                    {"cut_off", result.cut_off},
                    {"redone", result.redone},
                    {"prompt_tokens", progress.prompt_tokens},
                    {"computed_prompt_tokens", progress.computed_prompt_tokens},
                    {"tokens", progress.new_tokens},
                    {"passes", progress.passes},
                    {"seconds", progress.seconds},
                    {"tok_s", token_rate(progress)},
                    {"bytes", tool::to_json(placement.bytes)},
                    {"skipped", tool::to_json(placement.skipped)},
                    {"experts", tool::to_json(experts)},
                    {"peak_ram", util::peak_ram()}});
}

void run(tool::EngineFlags& flags, tool::SamplingFlags& sampling, const tool::ChatFlags& chat, const Files& files) {
  if (flags.json && files.output == "-") throw UsageError{"--json and -o - would both write to stdout"};
  sampling.check();
  BatchFile batch{files.input, files.output, {sampling.options, sampling.seed, chat.defaults()}, flags.options.on_note};
  flags.options.callers_ram = batch.ram_needed(flags.options.logit_rows);
  const auto conclude = [&](const BatchFileReport& result, const Placement& placement, const ExpertTraffic& experts) {
    report(result, placement, experts, flags.json);
    if (result.errors > 0 && result.succeeded == 0) throw Error{"no line succeeded"};
  };
  Engine<> engine = flags.load([&](const Planned& planned) {
    const bool needs_template = batch.has_messages() || chat.given();
    const BatchFileReport checked =
        batch.check(planned, needs_template ? std::optional{chat.load(planned.tokenizer())} : std::nullopt);
    if (checked.errors == 0) return;
    if (checked.progress.requests == 0 && checked.succeeded == 0) conclude(checked, planned.placement, {});
    flags.options.on_note(describe_errors(checked) + "; the other lines go on");
  });
  sampling.adopt(engine.sampling());
  batch.set_sampling_defaults(sampling.options.sampling);
  const BatchFileReport result = [&] {
    ProgressLine line;
    return batch.run(engine, {flags.options.logit_rows, [&](const BatchProgress& progress) { line.show(progress); }});
  }();
  conclude(result, engine.placement(), engine.expert_traffic());
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app{
      "Answers every request of a JSON Lines file, in ntx's format or that of OpenAI's Batch API, many at a time. The "
      "same command resumes a run that was stopped.",
      "ntx-batch"};
  tool::EngineFlags flags{app};
  tool::SamplingFlags sampling{app};
  app.get_option("--seed")->description("Seed of the requests that have none (-1: one that follows from each id)");
  tool::ChatFlags chat{app};
  Files files;
  app.add_option("-f,--file", files.input, "The requests; - reads stdin")->required()->type_name("FILE");
  app.add_option("-o,--output", files.output, "Where the results are added; - is stdout")
      ->required()
      ->type_name("FILE");
  flags.add_speculation(app);
  flags.add_parallel(app, 64, 8);
  return tool::run(app, argc, argv, [&] { run(flags, sampling, chat, files); });
}

}  // namespace ntx_batch
