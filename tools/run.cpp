// ntx-run: continues a prompt.
#include <cerrno>
#include <charconv>
#include <iostream>
#include <random>

#include "common/options.hpp"
#include "common/report.hpp"

namespace {

using namespace ntx;

struct Request {
  explicit Request(CLI::App& app) {
    Sampling& sampling = options.sampling;
    prompt_flag = app.add_option("-p,--prompt", prompt, "The text to continue; no chat template is applied");
    app.add_option("-f,--file", file, "Read that text from a file, or from stdin for -")
        ->type_name("FILE")
        ->excludes(prompt_flag);
    app.add_option("-n,--n-predict", options.max_tokens, "The most tokens to make (-1: until the end)")
        ->transform(tool::at_least(-1));
    app.add_option("-s,--seed", seed, "Seed of the sampler (-1: a random one)");
    app.add_option("--temp", sampling.temperature, "Temperature; 0 is greedy")->capture_default_str();
    app.add_option("--top-k", sampling.top_k, "Keep this many tokens (0: all)")->capture_default_str();
    app.add_option("--top-p", sampling.top_p, "Keep this much probability")->capture_default_str();
    app.add_option("--min-p", sampling.min_p, "Drop tokens below this share of the best")->capture_default_str();
    app.add_option("--repeat-penalty", sampling.repeat_penalty, "Penalty on recent tokens (1: none)")
        ->capture_default_str();
    app.add_option("--repeat-last-n", sampling.repeat_last_n, "How many tokens are recent")->capture_default_str();
    app.add_option("-r,--stop", options.stop, "Stop before this text; may be repeated")->allow_extra_args(false);
    app.add_flag("--ignore-eos", options.ignore_end, "Go on after an end token");
  }

  /// Checks all that it can before the model is loaded.
  void resolve() {
    if (file.empty() && prompt_flag->count() == 0) throw UsageError{"give a prompt, with -p TEXT or -f FILE"};
    const auto [rest, status] = std::from_chars(seed.data(), seed.data() + seed.size(), options.sampling.seed);
    if (seed == "-1") {
      options.sampling.seed = std::random_device{}();
    } else if (status != std::errc{} || *rest != '\0') {
      throw UsageError{"--seed: '" + seed + "' is neither -1 nor a whole number from 0 to 2^64 - 1"};
    }
    static_cast<void>(Sampler{options.sampling});
    static_cast<void>(TextStream{options.stop});
    if (file.empty()) return;
    // Editors end the last line, and the model should continue that line rather than start another.
    prompt = tool::read_text(file);
    if (prompt.ends_with('\n')) prompt.resize(prompt.size() - (prompt.ends_with("\r\n") ? 2 : 1));
  }

  CLI::Option* prompt_flag = nullptr;
  std::string prompt;
  std::string file;
  std::string seed = "-1";
  GenerateOptions options;
};

double rate(std::size_t count, double seconds) { return count > 0 ? static_cast<double>(count) / seconds : 0; }

void run(const tool::EngineFlags& flags, Request& request) {
  request.resolve();
  const detail::Stopwatch clock;
  std::vector<Token> prompt;
  Engine<> engine = flags.load([&](const Planned& planned) {
    prompt = planned.tokenizer().encode(request.prompt);
    detail::check_prompt(prompt.size(), planned.placement.context);
  });
  const double load_seconds = clock.seconds();

  const Generation result = engine.generate(prompt, request.options, [&](std::string_view text) {
    if (!flags.json && !(std::cout << text << std::flush)) {
      throw IoError{"cannot write the output: " + detail::errno_text(errno)};
    }
  });
  const double prompt_rate = rate(result.prompt_tokens, result.prompt_seconds);
  const double decode_rate = rate(result.decode_passes, result.decode_seconds);
  if (!flags.json) std::cerr << '\n';
  if (result.finish == Finish::context_full)
    flags.options.on_note("stopped, since the context is full; -c sets its size");
  std::cerr << "load " << tool::format_number(load_seconds) << " s; prompt " << result.prompt_tokens << " tokens at "
            << tool::format_number(prompt_rate) << " tok/s; " << result.tokens.size() << " new at "
            << tool::format_number(decode_rate) << " tok/s; seed " << request.options.sampling.seed << '\n';
  if (!flags.json) return;
  tool::print_json({{"text", result.text},
                    {"tokens", result.tokens.size()},
                    {"token_ids", result.tokens},
                    {"prompt_tokens", result.prompt_tokens},
                    {"passes", result.prompt_passes + result.decode_passes},
                    {"finish", to_string(result.finish)},
                    {"seed", request.options.sampling.seed},
                    {"device", engine.placement().device},
                    {"bytes", tool::to_json(engine.placement().bytes)},
                    {"cpu_share", engine.placement().cpu_share(1)},
                    {"first_token_s", load_seconds + result.prompt_seconds},
                    {"prompt_tok_s", prompt_rate},
                    {"decode_tok_s", decode_rate},
                    {"peak_ram", detail::peak_ram()}});
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app{"Continues a prompt, and prints only the new text.", "ntx-run"};
  tool::EngineFlags flags{app};
  Request request{app};
  return tool::run(app, argc, argv, [&] { run(flags, request); });
}
