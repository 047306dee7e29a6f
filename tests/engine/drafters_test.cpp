// Every drafter with every architecture, as a server runs them: under grammars, and on from the prompt cache.
#include "ntx/convert/named_shapes.hpp"
#include "same_tokens.hpp"
#include "sieve.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

std::vector<convert::Shape> every_architecture() {
  std::vector<convert::Shape> shapes;
  for (const char* name : {"llama", "mistral3", "qwen2", "qwen3", "granite", "smollm3"})
    shapes.push_back({.architecture = name, .layers = 4});
  for (const char* name : {"qwen3moe", "granitemoe"})
    shapes.push_back({.architecture = name, .layers = 4, .ffn = 256, .experts = 8, .experts_used = 2});
  for (const char* name :
       {"tiny-qwen35", "tiny-qwen35moe", "tiny-qwen4exp", "tiny-gpt-oss", "tiny-gemma4", "tiny-gemma4moe"}) {
    convert::Shape& shape = shapes.emplace_back(convert::find_shape(name).shape);
    shape.mtp = detail::has_delta_net(shape);
  }
  return shapes;
}

/// Self-speculation needs a dense model without recurrent layers.
std::vector<Speculation> drafters_of(const convert::Shape& shape, const std::filesystem::path& twin) {
  std::vector<Speculation> drafters{{.draft_model = twin}, {.lookup = true, .mtp = false}};
  if (shape.mtp) drafters.push_back({.mtp = true});
  if (!shape.mtp && shape.experts == 0) drafters.push_back({.self = true});
  for (Speculation& drafter : drafters) {
    drafter.depth = 2;
    drafter.nodes = 4;
  }
  return drafters;
}

Options on_cpu(Speculation speculation, std::uint32_t parallel) {
  return {.context = 2000,
          .threads = 1,
          .device = DeviceChoice::cpu,
          .speeds = given_speeds,
          .logit_rows = parallel,
          .speculation = std::move(speculation),
          .sequences = parallel};
}

/// Conversations of two turns, with plain decoding's answers. A sieve constrains every other one.
class Conversations {
 public:
  static constexpr std::uint32_t most = 16;
  static constexpr std::size_t first_prompt = 64;

  Conversations(const std::filesystem::path& path, const convert::Shape& shape) {
    Engine<> plain{path, on_cpu({.mtp = false}, 1)};
    const Grammar sieve{std::make_shared<Sieve>(shape.vocabulary)};
    for (unsigned seed = 0; seed < most; ++seed) {
      const GenerateOptions options{.max_tokens = 10,
                                    .sampling = some_sampling(seed / 2),
                                    .ignore_end = true,
                                    .grammar = seed % 2 == 0 ? sieve : Grammar{}};
      std::vector<Token> prompt = some_tokens(first_prompt, seed);
      for (Turn& turn : turns_) {
        turn.requests.push_back({prompt, options});
        std::ranges::copy(turn.answers.emplace_back(plain.generate(prompt, options)).tokens,
                          std::back_inserter(prompt));
        std::ranges::copy(some_tokens(3, seed), std::back_inserter(prompt));
      }
    }
  }

  /// Runs `count` of them at once, and restarts the scheduler between the turns.
  void check(Engine<>& engine, std::uint32_t count) const {
    const TempFolder folder;
    for (const Turn& turn : turns_) {
      Scheduler scheduler = engine.scheduler({.parallel = count, .prompt_cache = {.folder = folder / "cache"}});
      for (std::uint32_t index = 0; index < count; ++index) scheduler.submit(turn.requests[index], {.owner = "one"});
      std::size_t finished = 0;
      std::size_t drafted = 0;
      while (!scheduler.idle()) {
        for (const TokenEvent& event : scheduler.step()) {
          if (!event.result) continue;
          check_same(*event.result, turn.answers.at(event.request));
          CHECK((event.result->reused_tokens >= first_prompt) == (&turn != turns_.data()));
          drafted += event.result->drafted;
          ++finished;
        }
      }
      CHECK(finished == count);
      CHECK(drafted > 0);
    }
  }

 private:
  struct Turn {
    std::vector<BatchRequest> requests;
    std::vector<Generation> answers;
  };
  std::array<Turn, 2> turns_;
};

}  // namespace

TEST_CASE("cpu: every drafter gives every architecture's own tokens, under a grammar and after a restore from disk") {
  for (const convert::Shape& shape : every_architecture()) {
    const auto path = model_file("Q8_0", shape);
    const Conversations conversations{path, shape};
    for (const Speculation& drafter : drafters_of(shape, path)) {
      for (const std::uint32_t count : {1U, Conversations::most}) {
        INFO(std::string{shape.architecture}, ", ", count, " at once, lookup ", drafter.lookup, ", self ", drafter.self,
             ", MTP ", drafter.mtp.value_or(false));
        Engine<> engine{path, on_cpu(drafter, count)};
        conversations.check(engine, count);
      }
    }
  }
}
