// ntx-perplexity: how well a model predicts a text.
#include "ntx/decode/perplexity.hpp"

#include <iomanip>
#include <iostream>

#include "common/options.hpp"
#include "common/report.hpp"
#include "ntx/text/tokenizer.hpp"

namespace ntx_perplexity {
namespace {

using namespace ntx;

void measure(tool::EngineFlags& flags, const std::string& file, int chunks) {
  const std::string text = tool::read_text(file);
  flags.options.logit_rows = (flags.options.context > 0 ? flags.options.context : Options::usual_context) / 2;
  std::vector<Token> tokens;
  Engine<> engine = flags.load([&](const Planned& planned) {
    tokens = planned.tokenizer().encode(text, {.parse_special = false});
    check_perplexity_text(tokens.size(), planned.placement.context);
  });
  const Perplexity result = perplexity(engine, tokens, std::max(chunks, 0), [](const Perplexity& so_far) {
    std::cerr << '[' << so_far.chunks << "] " << std::fixed << std::setprecision(4) << so_far.value << '\n';
  });
  if (flags.json) {
    tool::print_json({{"perplexity", result.value},
                      {"chunks", result.chunks},
                      {"scored_tokens", result.scored_tokens},
                      {"skipped", tool::to_json(engine.placement().skipped)}});
  } else {
    std::cout << "perplexity " << std::fixed << std::setprecision(4) << result.value << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app{"Measures perplexity as llama-perplexity does: over the second half of each chunk.", "ntx-perplexity"};
  tool::EngineFlags flags{app};
  flags.options.context = 512;
  app.get_option("-c")->description("Tokens in a chunk (default: 512)");
  std::string file;
  int chunks = -1;
  app.add_option("-f,--file", file, "The text; - reads stdin")->required()->type_name("FILE");
  app.add_option("--chunks", chunks, "The most chunks to score (default: all)")->transform(tool::at_least(-1));
  return tool::run(app, argc, argv, [&] { measure(flags, file, chunks); });
}

}  // namespace ntx_perplexity
