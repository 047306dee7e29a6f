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
  double first_passes = 1;  ///< So many times as slow are the first three of each larger size.
  double noise = 0;         ///< The range of the times, as a part of them.
  std::size_t room = 255;   ///< For guesses in a pass.
  std::function<double(std::size_t rows, int nth)> stall{};  ///< Added to the nth pass of that size.
};

const Machine streaming{[](double) { return 1.0; }, 0.004};
const Machine resident{[](double rows) { return std::max(1.0, 0.6 + rows / 5); }, 0.1};
/// A few rows have the CPU's help, and many all cost the same. The forecast is a little off.
const Machine shared{[](double rows) { return std::min(2.5, 0.9 + rows / 10); }, 0.01,
                     [](std::size_t rows) { return std::min(2.7, 0.88 + rows / 8.0); }};
/// Each row misses experts of its own.
const Machine offloaded_experts{[](double rows) { return 0.55 + 0.45 * rows; }, 0.05};
/// Four rows pay, as micro-batches, and two or eight do not. The forecast is too low.
const Machine overlapping{[](double rows) { return rows < 4 ? 0.35 + 0.65 * rows : 0.3 + 0.42 * rows; }, 0.065,
                          [](std::size_t rows) { return 0.72 + 0.28 * rows; }, 1.1, 0.15};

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
                 const Speculation& settings = {}, unsigned seed = 1) {
  detail::Controller controller{settings, machine.forecast};
  const std::size_t texts = skills.size();
  std::vector<Guesses> all(texts);
  std::vector<Guesses*> trees(texts);
  std::ranges::transform(all, trees.begin(), [](Guesses& one) { return &one; });
  std::vector<std::size_t> missed(texts);
  Outcome outcome{.guesses = std::vector<std::size_t>(texts)};
  std::mt19937 random{seed};
  std::map<std::size_t, int> sizes;
  double time = 0;
  std::size_t made = 0;
  while (made < tokens * texts) {
    controller.start_round(texts, machine.room, texts);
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
    double seconds = machine.pass(rows) * (++sizes[rows] <= 3 && rows > texts ? machine.first_passes : 1);
    if (machine.noise > 0) seconds *= 1 + machine.noise * std::uniform_real_distribution{-0.5, 0.5}(random);
    if (machine.stall) seconds += machine.stall(rows, sizes[rows]);
    controller.settle(rows, seconds, spent, made - before);
    time += spent + seconds;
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
  for (const Machine& machine : {streaming, resident, shared, overlapping, Machine{resident.pass, 1}}) {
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

TEST_CASE("neither a bad start nor a size that does not pay keeps the controller from one that does") {
  for (const double skill : {0.75, 0.85}) {
    double own = 0;
    double fixed = 0;
    int spoilt = 0;
    constexpr unsigned seeds = 100;
    for (unsigned seed = 0; seed < seeds; ++seed) {
      const double chosen = simulate(overlapping, {skill}, 640, {}, seed).speed_up;
      const double chain = simulate(overlapping, {skill}, 640, {.depth = 3, .nodes = 3}, seed).speed_up;
      own += chosen / seeds;
      fixed += chain / seeds;
      spoilt += chosen < 0.88 * chain ? 1 : 0;
    }
    CAPTURE(skill);
    CHECK(own > 0.96 * fixed);
    CHECK(spoilt <= 5);
  }
}

TEST_CASE("a rare stall costs only its own time") {
  for (const int stalled : {2, 10, 100}) {
    Machine disturbed = overlapping;
    disturbed.stall = [&](std::size_t rows, int nth) { return rows == 4 && nth == stalled ? 20 : 0; };
    const auto time = [](const Machine& machine) { return 640 / simulate(machine, 0.8, 640).speed_up; };
    CAPTURE(stalled);
    CHECK(time(disturbed) < 1.02 * time(overlapping) + 20);
  }
}

TEST_CASE("frequent stalls count as what the rows cost") {
  for (const int every : {2, 5, 10}) {
    Machine from_disk = resident;
    from_disk.stall = [&](std::size_t rows, int nth) { return rows > 1 && nth % every == 0 ? 4 * every : 0; };
    CAPTURE(every);
    CHECK(simulate(from_disk, 0.7, 10000).speed_up > 0.95);
  }
}

TEST_CASE("with a forecast the first pass has guesses, and a wrong forecast costs little") {
  CHECK(simulate(shared, 0.85, 1).usual_rows > 1);
  CHECK(simulate(streaming, 0.85, 1).usual_rows == 1);
  for (const double scale : {0.1, 0.5, 2.0, 10.0}) {
    CAPTURE(scale);
    Machine misjudged = shared;
    misjudged.forecast = [scale](std::size_t rows) { return scale * shared.forecast(rows); };
    CHECK(simulate(misjudged, 0, 128).speed_up > 0.95);
    CHECK(simulate(misjudged, 0.85, 1000).speed_up > 0.92 * simulate(shared, 0.85, 1000).speed_up);
  }
  Machine dearer{[](double rows) { return 0.9 + 0.1 * rows; }, 0.02, [](std::size_t) { return 1.0; }};
  CHECK(simulate(dearer, 0.7, 256).speed_up > 1.2);
}

TEST_CASE("a level is as wide as the power of two whose time it is charged") {
  for (Token likely = 1; likely <= 16; ++likely) {
    detail::Controller controller{{}, [](std::size_t) { return 1.0; }};
    controller.time_level(16, 1e-4);
    controller.start_round(1, 255, 1);
    Guesses guesses;
    guesses.start(0);
    controller.start(guesses, 255, 100);
    for (Token token = 0; token < 16; ++token)
      guesses.add(Guesses::root, token, token < likely ? 0.06F : 1e-3F, detail::Guesser::drafter, 0);
    CHECK(controller.level(guesses, 1, 0).size() == std::bit_ceil<std::size_t>(likely));
  }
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

TEST_CASE("where rows are free, texts fill whatever little room they have") {
  for (const std::size_t texts : {1, 3}) {
    for (std::size_t each = 1; each <= 9; ++each) {
      Machine cramped = streaming;
      cramped.room = texts * each;
      const std::vector skills(texts, 0.8);
      INFO(texts, " texts with room for ", each);
      CHECK(simulate(cramped, skills, 600).speed_up >
            0.92 * simulate(cramped, skills, 600, {.nodes = cramped.room}).speed_up);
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
