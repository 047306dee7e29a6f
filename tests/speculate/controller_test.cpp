// The controller, on machines and drafters that are only formulas.
#include "ntx/speculate/controller.hpp"
#include "ntx/decode/sampler.hpp"

#include <functional>
#include <map>
#include <random>

#include "ntx/speculate/draft_tree.hpp"
#include "ntx/speculate/lookup.hpp"
#include "support/support.hpp"

using namespace ntx;
using detail::Guesses;

namespace {

/// In passes of one row.
struct Machine {
  std::function<double(double rows)> pass;
  double level = 0;
  detail::PassTimes::Forecast forecast{};
};

const Machine streaming{[](double) { return 1.0; }, 0.004};
const Machine resident{[](double rows) { return std::max(1.0, 0.6 + rows / 5); }, 0.1};
/// A few rows have the CPU's help, and many all cost the same. The forecast is a little off.
const Machine shared{[](double rows) { return std::min(2.5, 0.9 + rows / 10); }, 0.01,
                     [](std::size_t rows) { return std::min(2.7, 0.88 + rows / 8.0); }};
/// Each row misses experts of its own.
const Machine offloaded_experts{[](double rows) { return 0.55 + 0.45 * rows; }, 0.05};

struct Outcome {
  double speed_up = 0;
  std::size_t usual_rows = 0;
  std::vector<std::size_t> guesses;  ///< That were checked, by text.
};

/// The drafter claims the same for its four guesses every time.
double draft(detail::Controller& controller, Guesses& guesses, const Machine& machine) {
  double spent = 0;
  for (std::uint32_t depth = 0;; ++depth) {
    const auto level = controller.level(guesses, depth, spent);
    if (level.empty()) return spent;
    for (const Guesses::Node node : level) {
      for (Token token = 0; token < 4; ++token)
        guesses.add(node, token, std::array{0.8F, 0.1F, 0.05F, 0.02F}.at(token), detail::Guesser::drafter,
                    controller.floor(guesses, node));
    }
    controller.time_level(level.size(), machine.level);
    spent += machine.level;
  }
}

/// In each text, the first guess is right with the probability of its skill, and each other with that share of what is
/// left.
Outcome simulate(const Machine& machine, const std::vector<double>& skills, std::size_t tokens,
                 const Speculation& settings = {}) {
  detail::Controller controller{settings, machine.forecast};
  const std::size_t texts = skills.size();
  std::vector<Guesses> all(texts);
  std::vector<Guesses*> trees(texts);
  std::ranges::transform(all, trees.begin(), [](Guesses& one) { return &one; });
  std::vector<std::size_t> missed(texts);
  Outcome outcome{.guesses = std::vector<std::size_t>(texts)};
  std::mt19937 random{1};
  std::map<std::size_t, int> sizes;
  double time = 0;
  std::size_t made = 0;
  while (made < tokens * texts) {
    controller.start_round(texts, 255, texts);
    double spent = 0;
    for (std::size_t text = 0; text < texts; ++text) {
      all[text].start(0);
      controller.start(all[text], controller.share(), 1000);
      missed[text] = controller.can_afford(missed[text], spent) ? 0 : missed[text] + 1;
      if (missed[text] == 0) spent += draft(controller, all[text], machine);
    }
    const auto chosen = controller.choose(trees, spent);
    const std::size_t before = made;
    std::size_t rows = texts;
    for (std::size_t text = 0; text < texts; ++text) {
      std::vector<Token> truth;
      for (Guesses::Node at = Guesses::root; truth.empty() || std::ranges::count(chosen[text], at) > 0;
           at = all[text].child(at, truth.back()))
        truth.push_back(skills[text] > 0 ? std::geometric_distribution<Token>{skills[text]}(random) : 99);
      all[text].observe(truth);
      made += truth.size();
      rows += chosen[text].size();
      outcome.guesses[text] += chosen[text].size();
    }
    controller.settle(rows, machine.pass(rows), spent, made - before);
    time += spent + machine.pass(rows);
    ++sizes[rows];
  }
  outcome.speed_up = made / time * machine.pass(texts) / texts;
  outcome.usual_rows = std::ranges::max_element(sizes, {}, [](const auto& size) { return size.second; })->first;
  return outcome;
}

Outcome simulate(const Machine& machine, double skill, std::size_t tokens, const Speculation& settings = {}) {
  return simulate(machine, std::vector{skill}, tokens, settings);
}

/// The paths that lookup proposes, likeliest first, as text.
std::vector<std::string> looked_up(std::string_view text, std::size_t count) {
  const std::vector<Token> history{text.begin(), text.end()};
  detail::Controller controller{{.nodes = count}};
  controller.start_round(1, count, 1);
  Guesses guesses;
  controller.start(guesses, count, 100);
  guesses.start(history.back());
  Sampler sampler{{}};
  DraftTree tree{guesses, controller, detail::Guesser::lookup, sampler, history, 256, 0};
  detail::LookupDrafter::propose(history, tree);
  std::vector<std::string> paths;
  for (Guesses::Node node : guesses.likeliest(count)) {
    for (paths.emplace_back(); node != Guesses::root; node = guesses[node].parent)
      paths.back().insert(0, 1, static_cast<char>(guesses[node].token));
  }
  return paths;
}

}  // namespace

TEST_CASE("a drafter that is sure and always wrong costs little, on every machine") {
  for (const Machine& machine : {streaming, resident, shared, Machine{resident.pass, 1}}) {
    INFO("a level costs ", machine.level);
    CHECK(simulate(machine, 0, 128).speed_up > 0.95);
    CHECK(simulate(machine, 0, 2000).speed_up > 0.98);
  }
}

TEST_CASE("the tree is about as good as the best fixed one") {
  for (const Machine& machine : {streaming, resident, shared, offloaded_experts}) {
    for (const double skill : {0.6, 0.85}) {
      double best = 1;
      for (const std::uint32_t nodes : {1, 3, 7, 15, 31, 63, 127, 255})
        best = std::max(best, simulate(machine, skill, 4000, {.nodes = nodes}).speed_up);
      INFO("a level costs ", machine.level, ", and the skill is ", skill);
      CHECK(simulate(machine, skill, 4000).speed_up > 0.92 * best);
    }
  }
  CHECK(simulate(streaming, 0.7, 1000).usual_rows >= 128);
  CHECK(simulate(resident, 0.7, 1000).usual_rows <= 8);
}

TEST_CASE("texts that share a pass gain where rows are cheap, and lose little where they are not") {
  for (const std::size_t texts : {2, 4, 16, 40}) {
    for (const Machine& machine : {streaming, resident, shared, offloaded_experts}) {
      for (const double skill : {0.0, 0.8}) {
        const std::vector skills(texts, skill);
        double best = 1;
        for (const std::uint32_t nodes : {3, 15, 63, 255})
          best = std::max(best, simulate(machine, skills, 200, {.nodes = nodes}).speed_up);
        INFO(texts, " texts; a level costs ", machine.level, ", and the skill is ", skill);
        CHECK(simulate(machine, skills, 600).speed_up > (best > 1 ? 0.88 * best : 0.95));
      }
    }
  }
}

TEST_CASE("a pass's rows go to the text whose guesses come true") {
  const Outcome outcome = simulate(streaming, {0.1, 0.9, 0.1}, 500, {.nodes = 12});
  CHECK(outcome.guesses[1] > outcome.guesses[0] + outcome.guesses[2]);
}

TEST_CASE("a fixed depth leaves the size to the controller") {
  CHECK(simulate(streaming, 0.7, 500, {.depth = 4}).usual_rows > 32);
  CHECK(simulate(resident, 0, 500, {.depth = 3}).usual_rows == 4);
  CHECK(simulate(streaming, 0.7, 500, {.depth = 0}).usual_rows == 1);
}

TEST_CASE("no level is wider than the pass, whose room a model's own layers share") {
  Guesses guesses;
  guesses.start(0);
  for (Token token = 0; token < 20; ++token) guesses.add(Guesses::root, token, 0.05F, detail::Guesser::drafter, 0);
  detail::Controller fixed{{.depth = 2, .nodes = 3}};
  fixed.start_round(1, 3, 1);
  fixed.start(guesses, 3, 100);
  CHECK(fixed.level(guesses, 1, 0).size() == 2);  // The third guess is the first's child.
  detail::Controller chain{{.depth = 3, .nodes = 3}};
  chain.start_round(1, 3, 1);
  chain.start(guesses, 3, 100);
  CHECK(chain.level(guesses, 1, 0).size() == 1);
}

TEST_CASE("lookup follows the longest match, and goes round a text that repeats") {
  CHECK(looked_up("the cat sat; a hat off; the cat", 3) == std::vector<std::string>{" ", " s", " sa"});
  CHECK(looked_up("xababab", 5).back() == "ababa");
  CHECK(looked_up("a1 a2 a", 3) == std::vector<std::string>{"2", "2 ", "1"});
  CHECK(looked_up("abc", 4).empty());
  CHECK(looked_up("a", 4).empty());
}
