// The best logits, wherever they are picked out.
#include "harness.hpp"
#include "late_device.hpp"
#include "sieve.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

void check_best(Engine<> engine) {
  const std::size_t vocabulary = engine.placement().model.vocabulary;
  for (const std::uint32_t wanted : {0, 1, 2, 8}) {
    std::vector<Row> rows;
    for (const Token token : some_tokens(std::max(wanted, 1U)))
      rows.push_back({token, static_cast<std::uint32_t>(rows.size()), 0, Row::no_parent, wanted > 0});
    engine.truncate(0, 0);
    const std::vector<float> logits = engine.forward(rows);
    for (const std::uint32_t count : {1, 40, 1025, 5003}) {
      INFO("the best ", count, " of ", wanted, " rows");
      std::vector<ScoredToken> expected;
      for (std::size_t first = 0; first < logits.size(); first += vocabulary) {
        std::vector<ScoredToken> all(vocabulary);
        for (std::size_t token = 0; token < vocabulary; ++token)
          all[token] = {logits[first + token], static_cast<Token>(token)};
        std::ranges::stable_sort(all, std::greater{}, &ScoredToken::logit);
        expected.insert(expected.end(), all.begin(), all.begin() + count);
      }
      engine.truncate(0, 0);
      CHECK(engine.forward_best(rows, count) == expected);
      CHECK(engine.length(0) == rows.size());
    }
  }
  for (const std::uint32_t count : {0, 5004}) {
    CHECK_CONTAINS(error_of<UsageError>([&] { engine.forward_best(std::vector<Row>{{1, 8}}, count); }),
                   "of 5003 tokens");
  }
  CHECK_CONTAINS(error_of<UsageError>([&] { engine.forward_best(std::vector<Row>(9), 1); }), "logit_rows is 8");
  CHECK(engine.length(0) == 8);
}

/// The scratch has room for the logits of two rows, but not of eight.
template <class MakeDevice>
void check_every_way(const MakeDevice& device) {
  const auto path = model_file("Q8_0", {.vocabulary = 5003});
  Options options{.context = 64, .batch = 24, .speeds = given_speeds, .logit_rows = 8};
  check_best({path, options, {}, {}, device()});
  for (const double share : {0.0, 0.5}) {
    options.cpu_share = share;
    check_best({path, options, tier::Streaming{}, {}, device()});
  }
}

/// Every third request is free. Returns how many guesses were accepted under the sieve.
std::size_t check_masked(Engine<>& engine, std::size_t count) {
  const auto sieve = std::make_shared<Sieve>(5003);
  const auto answers = [&](std::optional<std::size_t> logprobs) {
    std::vector<BatchRequest> requests;
    requests.reserve(count);
    for (unsigned index = 0; index < count; ++index) {
      requests.push_back({some_tokens(3, index),
                          {.max_tokens = 24,
                           .sampling = {.repeat_penalty = 1.1F, .seed = index},
                           .ignore_end = true,
                           .logprobs = logprobs,
                           .grammar = index % 3 == 2 ? Grammar{} : Grammar{sieve}}});
    }
    std::vector<Generation> made(count);
    engine.generate_batch(requests, [&](std::span<const BatchResult> results) {
      for (const BatchResult& result : results) made[result.index] = result.generation;
    });
    return made;
  };
  const std::vector<Generation> ranked = answers(std::nullopt);
  const std::vector<Generation> from_all_logits = answers(0);
  std::size_t accepted = 0;
  for (std::size_t index = 0; index < count; ++index) {
    REQUIRE(ranked[index].tokens.size() == 24);
    CHECK(ranked[index].tokens == from_all_logits[index].tokens);
    if (index % 3 == 2) continue;
    for (std::size_t place = 0; place < 24; ++place) CHECK(ranked[index].tokens[place] % sieve->step_at(place) == 0);
    accepted += ranked[index].accepted;
  }
  return accepted;
}

/// The device ranks the masked rows of the first batch, and the host those of the second.
template <class MakeDevice>
void check_masks(const MakeDevice& device) {
  Engine<> engine{model_file("Q8_0", {.vocabulary = 5003}),
                  {.context = 256, .batch = 24, .speeds = given_speeds, .logit_rows = 8},
                  {},
                  {},
                  device()};
  for (const std::size_t count : {1, 8}) check_masked(engine, count);
}

}  // namespace

TEST_CASE("cpu: the best logits are the highest of all") {
  check_best(Engine<>{model_file("Q8_0", {.vocabulary = 5003}),
                      {.context = 64, .device = DeviceChoice::cpu, .logit_rows = 8}});
}

TEST_CASE("a device that works late picks the best logits from every tier") {
  check_every_way([] { return std::make_unique<LateDevice>(1); });
}

TEST_CASE("a mask applies before the best logits are picked") {
  check_masks([] { return std::make_unique<LateDevice>(1); });
}

TEST_CASE("an accepted guess is sampled under its own mask") {
  for (const std::uint32_t nodes : {3, 23}) {  // The device has room to rank that many.
    Options options{.context = 256, .batch = 24, .speeds = given_speeds, .logit_rows = 8};
    options.speculation = {.lookup = true, .nodes = nodes};
    Engine<> engine{model_file("Q8_0", {.vocabulary = 5003}), options, {}, {}, std::make_unique<LateDevice>(1)};
    for (const std::size_t count : {1, 6}) CHECK(check_masked(engine, count) > 0);
  }
}

TEST_CASE("cuda: a mask applies before the best logits are picked") {
  if (has_gpu()) check_masks(cuda);
}

TEST_CASE("cuda: the best logits are the highest of all from every tier") {
  if (has_gpu()) check_every_way(cuda);
}
