// ntx-run: continues a prompt.
#include <iostream>

#include "common/options.hpp"
#include "common/report.hpp"
#include "common/sampling_flags.hpp"
#include "common/text_io.hpp"
#include "ntx/core/host_limits.hpp"
#include "ntx/core/stopwatch.hpp"
#include "ntx/decode/prompt.hpp"
#include "ntx/text/tokenizer.hpp"

namespace ntx_run {
namespace {

using namespace ntx;

struct Prompt {
  explicit Prompt(CLI::App& app) {
    flag = app.add_option("-p,--prompt", text, "The text to continue; no chat template is applied");
    app.add_option("-f,--file", file, "Read that text from a file, or from stdin for -")
        ->type_name("FILE")
        ->excludes(flag);
  }

  std::string read() const {
    if (file.empty() && flag->count() == 0) throw UsageError{"give a prompt, with -p TEXT or -f FILE"};
    return file.empty() ? text : tool::read_prompt(file);
  }

  CLI::Option* flag = nullptr;
  std::string text;
  std::string file;
};

void run(const tool::EngineFlags& flags, const Prompt& given, tool::SamplingFlags& sampling) {
  sampling.check();
  const std::string prompt_text = given.read();
  flags.model_path();  // A download is no part of the load's time.
  const util::Stopwatch clock;
  std::vector<Token> prompt;
  Engine<> engine = flags.load([&](const Planned& planned) {
    prompt = encode_prompt(planned.tokenizer(), prompt_text, planned.placement.context);
  });
  const double load_seconds = clock.seconds();
  sampling.adopt(engine.sampling());
  const GenerateOptions options = sampling.seeded();

  const Generation result = engine.generate(prompt, options, [&](std::string_view text) {
    if (!flags.json) tool::print_now(text);
  });
  const double prompt_rate = tool::rate(result.prompt_tokens, result.prompt_seconds);
  const double decode_rate = tool::rate(tool::decoded_tokens(result), result.decode_seconds);
  if (!flags.json) std::cerr << '\n';
  if (result.finish == Finish::context_full)
    flags.options.on_note("stopped, since the context is full; -c sets its size");
  std::cerr << "load " << tool::format_number(load_seconds) << " s; prompt " << result.prompt_tokens << " tokens at "
            << tool::format_number(prompt_rate) << " tok/s" << tool::describe(result.prompt_experts) << "; "
            << result.tokens.size() << " new at " << tool::format_number(decode_rate) << " tok/s"
            << tool::describe(result.decode_experts) << "; seed " << options.sampling.seed << '\n';
  if (flags.options.speculation.enabled() || engine.placement().mtp)
    std::cerr << tool::describe_guesses(result) << '\n';
  if (!flags.json) return;
  tool::print_json({{"text", result.text},
                    {"tokens", result.tokens.size()},
                    {"token_ids", result.tokens},
                    {"prompt_tokens", result.prompt_tokens},
                    {"passes", result.prompt_passes + result.decode_passes},
                    {"decode_passes", result.decode_passes},
                    {"drafted", result.drafted},
                    {"accepted", result.accepted},
                    {"acceptance", tool::rate(result.accepted, result.drafted)},
                    {"tokens_per_pass", tool::tokens_per_pass(result)},
                    {"finish", to_string(result.finish)},
                    {"seed", options.sampling.seed},
                    {"device", engine.placement().device},
                    {"bytes", tool::to_json(engine.placement().bytes)},
                    {"skipped", tool::to_json(engine.placement().skipped)},
                    {"cpu_share", engine.placement().cpu_share(1)},
                    {"first_token_s", load_seconds + result.prompt_seconds},
                    {"prompt_tok_s", prompt_rate},
                    {"decode_tok_s", decode_rate},
                    {"prompt_experts", tool::to_json(result.prompt_experts)},
                    {"decode_experts", tool::to_json(result.decode_experts)},
                    {"peak_ram", util::peak_ram()}});
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app{"Continues a prompt, and prints only the new text.", "ntx-run"};
  tool::EngineFlags flags{app};
  flags.add_speculation(app);
  Prompt prompt{app};
  tool::SamplingFlags sampling{app};
  return tool::run(app, argc, argv, [&] { run(flags, prompt, sampling); });
}

}  // namespace ntx_run
