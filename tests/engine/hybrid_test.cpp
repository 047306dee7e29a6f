// Models with recurrent layers or sliding windows: neither placement nor going back changes what they give.
#include <map>

#include "io/faults.hpp"
#include "ntx/convert/named_shapes.hpp"
#include "same_tokens.hpp"
#include "setups.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

constexpr std::array all_names{"tiny-qwen35",  "tiny-qwen35moe", "tiny-qwen4exp",
                               "tiny-gpt-oss", "tiny-gemma4",    "tiny-gemma4moe"};
constexpr std::array one_of_each{"tiny-qwen35", "tiny-qwen4exp", "tiny-gemma4"};

const std::filesystem::path& file(const std::string& name) {
  static std::map<std::string, std::filesystem::path> files;
  const convert::NamedShape& named = convert::find_shape(name);
  if (!files.contains(name)) files[name] = model_file(std::string{named.type}, named.shape);
  return files[name];
}

Options roomy(std::uint32_t batch = 16) {
  Options options = within({}, {});
  options.context = 400;
  options.batch = batch;
  options.threads = 1;
  return options;
}

/// So little room that nearly every step back is replayed.
Options cramped(std::uint32_t batch = 16) {
  Options options = roomy(batch);
  options.checkpoints = 0;
  return options;
}

/// Past the windows and the indexer's budget: in batches, and then token by token.
std::vector<float> long_text(Engine<>& engine) {
  std::vector<float> logits = all_logits(engine, some_tokens(70), engine.batch());
  std::ranges::copy(all_logits(engine, some_tokens(5, 1), 1), std::back_inserter(logits));
  return logits;
}

void check_placements(const std::string& name, const MakeDevice& device, double cpu_share = 0) {
  INFO(name);
  Options options = roomy();
  Engine<> resident{file(name), options, tier::Resident{}, {}, device()};
  const std::vector<float> expected = long_text(resident);
  const std::uint64_t weights = resident.placement().bytes.total();
  options.cpu_share = cpu_share;
  options.vram = options.ram = 0;
  const BudgetError least = refusal([&] { Engine<>{file(name), options, {}, {}, device()}; });
  for (const auto& [vram, ram] : {std::pair{0.0, 0.0}, {0.3, 0.3}, {0.0, 0.8}, {0.8, 2.0}}) {
    INFO(vram, " of the weights in VRAM, and ", ram, " in RAM");
    options.vram = least.vram_needed + vram * weights;
    options.ram = least.ram_needed + ram * weights;
    Engine<> engine{file(name), options, {}, {}, device()};
    CHECK(engine.placement().ram.total() <= *options.ram);
    CHECK(same_bits(long_text(engine), expected));
  }
}

/// Shares, cuts and trees at any position. Returns each step's logits, and the text that they are for.
std::vector<std::pair<std::vector<Token>, std::vector<float>>> wander(Engine<>& engine) {
  std::vector<std::pair<std::vector<Token>, std::vector<float>>> steps;
  std::array<std::vector<Token>, 3> texts;
  const auto feed = [&](SequenceId sequence, const std::vector<Token>& tokens) {
    std::ranges::copy(tokens, std::back_inserter(texts.at(sequence)));
    const std::span logits = engine.feed(tokens, sequence);
    steps.emplace_back(texts.at(sequence), std::vector(logits.begin(), logits.end()));
  };
  const auto share = [&](SequenceId from, SequenceId to, std::uint32_t length) {
    engine.share(from, to, length);
    texts.at(to) = {texts.at(from).begin(), texts.at(from).begin() + length};
  };
  feed(0, some_tokens(90));
  share(0, 0, 41);
  feed(0, some_tokens(20, 1));
  share(0, 1, 61);
  share(0, 2, 6);
  feed(1, {7});

  const std::vector<Row> rows{{1, 61, 0},    {2, 6, 2},     {3, 62, 0, 0}, {4, 62, 1},
                              {5, 62, 0, 0}, {6, 63, 0, 4}, {8, 7, 2, 1},  {9, 63, 0, 2}};
  const std::vector<float> logits = engine.forward(rows);
  const std::size_t first = steps.size();
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const Row& row = rows[index];
    std::vector<Token> text = row.parent == Row::no_parent ? texts.at(row.sequence) : steps[first + row.parent].first;
    text.push_back(row.token);
    const std::span own = std::span{logits}.subspan(index * logits.size() / rows.size(), logits.size() / rows.size());
    steps.emplace_back(text, std::vector(own.begin(), own.end()));
  }
  engine.keep(5);
  texts = {steps[first + 5].first, steps[first + 3].first, steps[first + 6].first};
  for (SequenceId sequence = 0; sequence < 3; ++sequence) feed(sequence, {11});
  return steps;
}

std::span<const float> afresh(Engine<>& engine, std::span<const Token> text) {
  engine.truncate(0, 0);
  return engine.feed(text);
}

GenerateOptions making(int tokens, unsigned seed) {
  return {.max_tokens = tokens, .sampling = some_sampling(seed), .ignore_end = true};
}

}  // namespace

TEST_CASE("cpu: hybrid models give the same bits under every budget, and in batches of any size") {
  for (const std::string name : all_names) {
    check_placements(name, cpu);
    Engine<> whole{file(name), roomy(128)};
    Engine<> in_pieces{file(name), cramped(3)};
    CHECK(same_bits(long_text(whole), long_text(in_pieces)));
  }
}

TEST_CASE("late device: hybrid models give the same bits wherever their weights lie, and whoever multiplies") {
  for (const std::string name : all_names) check_placements(name, late(), name.size() % 2 == 0 ? 0.5 : 1);
}

TEST_CASE("cuda: hybrid models give the same bits under every budget") {
  if (!has_gpu()) return;
  for (const std::string name : all_names) check_placements(name, cuda);
}

TEST_CASE("cpu: truncate, share and keep work at any position, with or without checkpoints") {
  for (const std::string name : one_of_each) {
    INFO(name);
    Engine<> plain{file(name), roomy(128)};
    Engine<> with{file(name), roomy()};
    Engine<> without{file(name), cramped(8)};
    const std::array both{wander(with), wander(without)};
    for (std::size_t step = 0; step < both[0].size(); ++step) {
      const std::span expected = afresh(plain, both[0][step].first);
      for (const auto& steps : both) CHECK(same_bits(steps[step].second, expected));
    }
    CHECK(plain.replayed_tokens() == 0);
    CHECK(with.replayed_tokens() < without.replayed_tokens());
  }
}

TEST_CASE("cuda: truncate, share and keep work at any position") {
  if (!has_gpu()) return;
  // Without experts or an indexer, whose choices rounding could flip.
  for (const std::string name : {"tiny-qwen35", "tiny-gemma4"}) {
    const auto path = model_file("F32", convert::find_shape(name).shape);
    Engine<> plain{path, roomy(128)};
    for (const Options& options : {roomy(), cramped(8)}) {
      Engine<> engine{path, options, {}, {}, cuda()};
      for (const auto& [text, logits] : wander(engine)) CHECK(relative_error(logits, afresh(plain, text)) < 0.02);
    }
  }
}

TEST_CASE("cpu: a hybrid model goes on rightly after a pass that failed halfway") {
  for (const std::string name : one_of_each) {
    INFO(name);
    Engine<> plain{file(name), roomy()};
    const FaultScope scope;
    Engine<> engine{file(name), cramped(), tier::Streaming{}, io::Pread{}};
    const std::vector<Token> text = some_tokens(60);
    engine.feed(std::span{text}.first(50));
    const std::vector<io::Extent> extents = engine.on_disk();
    faults().bad_from = extents[extents.size() * 3 / 4].offset;
    // What was read ahead may serve a few passes.
    CHECK_THROWS_AS(while (engine.length(0) < 59) engine.feed({&text[engine.length(0)], 1}), IoError);
    FaultScope::clear();
    CHECK(same_bits(engine.feed(std::span{text}.subspan(engine.length(0))), afresh(plain, text)));
  }
}

TEST_CASE("cpu: speculation and batches give a hybrid model's own tokens") {
  for (const std::string name : one_of_each) {
    INFO(name);
    Engine<> plain{file(name), roomy()};
    Options options = roomy();
    options.sequences = 3;
    options.speculation = {.draft_model = model_file("Q4_0", convert::find_shape(name).shape), .depth = 3, .nodes = 6};
    Engine<> engine{file(name), options};
    std::vector<BatchRequest> requests;
    std::vector<Generation> expected;
    for (unsigned seed = 0; seed < 3; ++seed) {
      std::vector<Token> prompt = some_tokens(40);
      std::ranges::copy(some_tokens(3 + seed, seed + 1), std::back_inserter(prompt));
      expected.push_back(plain.generate(prompt, making(20, seed)));
      check_same(engine.generate(prompt, making(20, seed)), expected.back());
      requests.push_back({prompt, making(20, seed)});
    }
    const std::uint64_t replayed = engine.replayed_tokens();
    std::size_t reused = 0;
    std::size_t accepted = 0;
    engine.generate_batch(requests, [&](std::span<const BatchResult> results) {
      for (const BatchResult& result : results) {
        check_same(result.generation, expected.at(result.index));
        reused += result.generation.reused_tokens;
        accepted += result.generation.accepted;
      }
    });
    CHECK(reused == 2 * 40);
    CHECK(engine.replayed_tokens() <= replayed + accepted);
  }
}

TEST_CASE("cpu: after speculation, the text before a long stop string is not computed again") {
  Options options = roomy();
  options.speculation = {.draft_model = model_file("Q4_0", {}), .depth = 1, .nodes = 1};
  Engine<> engine{file("tiny-qwen35"), options};
  const std::vector<Token> prompt = some_tokens(20);
  GenerateOptions letters{.max_tokens = 60, .sampling = {.temperature = 1, .seed = 1}, .ignore_end = true};
  for (char letter = 'a'; letter <= 'z'; ++letter)
    letters.sampling.logit_bias.push_back({100, engine.tokenizer().encode(std::string{"0"} + letter).back()});
  const Generation whole = engine.generate(prompt, letters);
  REQUIRE(whole.text.size() == 60);
  letters.stop = {whole.text.substr(40)};
  REQUIRE(engine.generate(prompt, letters).text.size() == 40);
  std::vector<Token> next = prompt;
  next.insert(next.end(), whole.tokens.begin(), whole.tokens.begin() + 40);
  std::ranges::copy(some_tokens(5, 1), std::back_inserter(next));
  CHECK(engine.generate(next, {.max_tokens = 1, .reuse_prefix = true}).reused_tokens >= prompt.size() + 38);
}

TEST_CASE("a hybrid model refuses by name what it cannot do") {
  Options options = roomy();
  options.speculation.self = true;
  CHECK_CONTAINS(error_of<UsageError>([&] { Engine<>{file("tiny-qwen35"), options}; }),
                 "recurrent layers cannot draft");
  options = roomy();
  options.skip.count = 1;
  CHECK_CONTAINS(error_of<UsageError>([&] { Engine<>{file("tiny-qwen4exp"), options}; }), "several residual streams");
}
