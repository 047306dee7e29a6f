// Every drafter with every architecture, as a server runs them: under grammars, and on from the prompt cache.
#include "ntx/convert/named_shapes.hpp"
#include "ntx/speculate/controller.hpp"
#include "ntx/speculate/model_drafters.hpp"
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

/// Conversations of two turns, with plain decoding's answers. A sieve constrains every other one.
class Conversations {
 public:
  static constexpr std::uint32_t most = 16;
  static constexpr std::size_t first_prompt = 64;

  Conversations(const std::filesystem::path& path, const convert::Shape& shape) {
    Engine<> plain{path, speculating({.mtp = false}, 1)};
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
        Engine<> engine{path, speculating(drafter, count)};
        conversations.check(engine, count);
      }
    }
  }
}

TEST_CASE("texts that share a draft model's passes get the trees that they would get alone") {
  constexpr std::size_t texts = 4;
  const convert::Shape shape{};
  const auto guesses_of = [&](std::size_t together, std::uint32_t context) {
    Options options = speculating({}, Speculation::usual_level);
    options.context = context;
    Engine<> draft{model_file("Q8_0", shape), options};
    detail::DraftModelDrafter drafter{draft.model(), shape.vocabulary};
    REQUIRE(drafter.most_together() == texts);
    detail::Controller controller{{.depth = 4, .nodes = 8}};
    Sampler sampler{{.temperature = 0}};
    std::array<std::vector<Token>, texts> histories;
    for (unsigned text = 0; text < texts; ++text) histories.at(text) = some_tokens(60 + 7 * text, text);
    std::vector<std::pair<Token, detail::Guesses::Node>> all;
    for (unsigned round = 0; round < 3; ++round) {
      std::array<detail::Guesses, texts> trees;
      std::vector<detail::Draft> drafts;
      controller.start_round(texts, 8, texts);
      for (SequenceId text = 0; text < texts; ++text) {
        const std::vector<Token>& history = histories.at(text);
        trees.at(text).start(history.back());
        controller.start(trees.at(text), 8, 100);
        drafts.push_back(
            {history,
             {trees.at(text), controller, detail::Guesser::drafter, sampler, history, shape.vocabulary, text}});
      }
      for (std::size_t first = 0; first < texts; first += together)
        drafter.propose(std::span{drafts}.subspan(first, together));
      for (unsigned text = 0; text < texts; ++text) {
        const detail::Guesses& tree = trees.at(text);
        for (detail::Guesses::Node node = 1; node < tree.size(); ++node)
          all.emplace_back(tree[node].token, tree[node].parent);
        // Each text goes on along as many of its guesses as its number.
        for (detail::Guesses::Node at = tree.best_child(0); at != 0 && tree[at].depth <= text; at = tree.best_child(at))
          histories.at(text).push_back(tree[at].token);
        histories.at(text).push_back(static_cast<Token>(5 + round));
      }
    }
    return all;
  };
  const auto alone = guesses_of(1, 2000);
  CHECK(alone.size() > 3 * texts * 8);
  CHECK(guesses_of(texts, 2000) == alone);
  // Here they push each other out of the KV cache.
  CHECK(guesses_of(texts, detail::draft_cells(Speculation::usual_level) + 170) == alone);
}

TEST_CASE("texts that together see more than a draft's pass can list take turns") {
  constexpr std::uint32_t texts = 16;
  constexpr std::uint32_t length = 3000;
  const convert::Shape shape{.layers = 1};
  Options options = speculating({}, Speculation::widest_level);
  options.batch = 64;
  options.context = length + 200 + detail::draft_cells(Speculation::widest_level);
  Engine<> draft{model_file("Q8_0", shape), options};
  REQUIRE(texts * length > draft.model().cache().most_attended());
  detail::DraftModelDrafter drafter{draft.model(), shape.vocabulary};
  detail::Controller controller{{.depth = 2, .nodes = 2}};
  controller.start_round(texts, 2, texts);
  Sampler sampler{{.temperature = 0}};
  const std::vector<Token> history = some_tokens(length);
  std::array<detail::Guesses, texts> trees;
  std::vector<detail::Draft> drafts;
  for (SequenceId text = 0; text < texts; ++text) {
    drafter.prepare(text, std::span{history}.first(length - 1), length);
    trees.at(text).start(history.back());
    controller.start(trees.at(text), 2, 100);
    drafts.push_back(
        {history, {trees.at(text), controller, detail::Guesser::drafter, sampler, history, shape.vocabulary, text}});
  }
  drafter.propose(drafts);
  for (const detail::Guesses& tree : trees) CHECK(tree[tree.best_child(tree.best_child(0))].depth == 2);
}
