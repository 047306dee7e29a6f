// The MTP block, and speculation in models whose state cannot be rewound. test_mtp.py checks the block's arithmetic.
#include <map>
#include <random>

#include "drafts.hpp"
#include "late_device.hpp"
#include "ntx/convert/named_shapes.hpp"
#include "ntx/speculate/model_drafters.hpp"
#include "ntx/speculate/mtp_drafter.hpp"
#include "ntx/speculate/speculator.hpp"
#include "same_tokens.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

constexpr std::array with_mtp{"tiny-qwen35", "tiny-qwen35moe", "tiny-qwen4exp"};
constexpr std::uint32_t vocabulary = 512;

const std::filesystem::path& file(const std::string& name) {
  static std::map<std::string, std::filesystem::path> files;
  const convert::NamedShape& named = convert::find_shape(name);
  convert::Shape shape = named.shape;
  shape.mtp = detail::has_delta_net(shape);
  if (!files.contains(name)) files[name] = model_file(std::string{named.type}, shape);
  return files[name];
}

Options on_cpu(Speculation speculation, std::uint32_t sequences = 1) {
  Options options = speculating(std::move(speculation), sequences);
  options.context = 800;
  return options;
}

/// The block's best logits for two more tokens, after the sequence's last has been computed.
std::vector<float> drafts(Engine<>& engine, SequenceId sequence) {
  const std::uint32_t length = engine.length(sequence);
  std::vector<float> logits;
  for (const std::int32_t depth : {0, 1}) {
    const Row row{7 + depth, length + depth, sequence, depth - 1};
    const auto branches = depth == 0 ? detail::Branches::dropped : detail::Branches::kept;
    engine.model().start_draft({&row, 1}, 16, vocabulary, branches);
    for (const ScoredToken& one : engine.model().finish_draft()) logits.push_back(one.logit);
  }
  engine.truncate(sequence, length);
  return logits;
}

std::vector<float> drafts_after(Engine<>& engine, std::span<const Token> tokens, SequenceId sequence = 0) {
  engine.feed(tokens, sequence);
  return drafts(engine, sequence);
}

/// Copies a sequence's start as the prompt cache does.
void copy_through_host(Engine<>& from, Engine<>& to, std::span<const Token> tokens) {
  std::vector<std::byte> bytes;
  const auto sink = [&](std::span<const std::byte> slice) { bytes.insert(bytes.end(), slice.begin(), slice.end()); };
  std::size_t done = 0;
  const auto source = [&](std::span<std::byte> slice) {
    std::memcpy(slice.data(), &bytes.at(std::exchange(done, done + slice.size())), slice.size());
  };
  const auto length = static_cast<std::uint32_t>(tokens.size());
  from.model().transfer()->save_cells(0, 0, length, sink);
  from.model().transfer()->save_checkpoint(0, length, sink);
  to.model().transfer()->load_cells(0, tokens, 0, length, source);
  to.model().transfer()->load_checkpoint(0, source);
  CHECK(done == bytes.size());
}

struct Texts {
  Texts(const std::string& name, std::size_t count) {
    Engine<> plain{file(name), on_cpu({.mtp = false})};
    for (unsigned seed = 0; seed < count; ++seed) {
      const BatchRequest& request = requests.emplace_back(
          BatchRequest{some_tokens(9 + seed % 5, seed),
                       {.max_tokens = 10 + 2 * static_cast<int>(seed), .sampling = some_sampling(seed)}});
      expected.push_back(plain.generate(request.prompt, request.options));
    }
  }

  /// Returns how many guesses were right.
  std::size_t check_batch(Engine<>& engine, std::uint32_t parallel) const {
    std::size_t accepted = 0;
    engine.generate_batch(requests,
                          [&](std::span<const BatchResult> results) {
                            for (const BatchResult& result : results) {
                              check_same(result.generation, expected.at(result.index));
                              accepted += result.generation.accepted;
                            }
                          },
                          {.parallel = parallel});
    return accepted;
  }

  std::vector<BatchRequest> requests;
  std::vector<Generation> expected;
};

/// Knows the texts, and offers a wrong token beside each right one. Its paths end at random.
struct Oracle {
  void propose(std::span<const Token> history, DraftTree& tree) {
    for (std::size_t text = 0; text < texts->requests.size(); ++text) {
      const std::vector<Token>& prompt = texts->requests[text].prompt;
      if (detail::common_prefix(prompt, history) < prompt.size()) continue;
      std::optional<DraftTree::Node> node = DraftTree::root;
      for (const Token token : std::span{texts->expected[text].tokens}.subspan(history.size() - prompt.size())) {
        if (!node) break;
        tree.add(*node, (token + 1) % 500, random() % 3 == 0 ? 0.9F : 0.1F);
        node = tree.add(*node, random() % 4 == 0 ? (token + 2) % 500 : token, 0.8F);
      }
    }
  }
  const Texts* texts;
  std::mt19937 random{1};
};

}  // namespace

TEST_CASE("cpu: the MTP block gives the same drafts however the text before them came about") {
  const std::vector<Token> all = some_tokens(300);
  const std::span text{all};
  for (const std::string name : with_mtp) {
    INFO(name);
    Engine<> whole{file(name), on_cpu({})};
    REQUIRE(whole.placement().mtp);
    const std::vector<float> expected = drafts_after(whole, text);

    Options cramped = on_cpu({});
    cramped.batch = 20;
    cramped.checkpoints = 0;
    Engine<> engine{file(name), cramped};
    engine.feed(text.first(200));
    Engine<> restored{file(name), cramped};
    copy_through_host(engine, restored, text.first(200));
    CHECK(same_bits(drafts_after(restored, text.subspan(200)), expected));

    engine.feed(some_tokens(30, 1));
    engine.share(0, 1, 190);
    engine.feed(text.subspan(190, 106), 1);
    engine.feed(text.subspan(296, 1), 1);
    const std::array<Row, 5> tree{
        {{text[297], 297, 1}, {3, 298, 1, 0}, {text[298], 298, 1, 0}, {text[299], 299, 1, 2}, {4, 300, 1, 3}}};
    engine.forward(tree);
    engine.keep(3);
    CHECK(same_bits(drafts(engine, 1), expected));
    engine.truncate(1, 299);
    CHECK_CONTAINS(error_of([&] { drafts(engine, 0); }), "no known hidden state");
    CHECK(same_bits(drafts_after(engine, text.last(1), 1), expected));
  }
}

TEST_CASE("cpu: the MTP block changes no logit of the model, and drafts alike under every plan") {
  for (const std::string name : with_mtp) {
    INFO(name);
    Engine<> plain{file(name), on_cpu({.mtp = false})};
    Engine<> resident{file(name), on_cpu({})};
    const std::vector<float> expected = workload(plain);
    CHECK(same_bits(workload(resident), expected));
    Options options = on_cpu({.mtp = true});
    options.device = DeviceChoice::automatic;
    options.cpu_share = 0;
    auto device = std::make_unique<LateDevice>(3);
    const LateDevice& late = *device;
    Engine<> streamed{file(name), options, tier::Auto{tier::Streaming{}}, {}, std::move(device)};
    CHECK(late.allocated() <= streamed.placement().vram.total());
    CHECK(same_bits(workload(streamed), expected));
    CHECK(same_bits(drafts(streamed, 0), drafts(resident, 0)));
  }
}

TEST_CASE("cuda: the MTP block drafts as on the CPU, and the tokens are those of plain decoding but for near-ties") {
  if (!has_gpu()) return;
  for (const std::string name : with_mtp) {
    INFO(name);
    Engine<> cpu{file(name), on_cpu({})};
    Options options = on_cpu({.nodes = 15});
    options.device = DeviceChoice::cuda;
    Engine<> engine{file(name), options};
    for (const std::size_t length : {300, 1, 1})
      CHECK(relative_error(drafts_after(engine, some_tokens(length)), drafts_after(cpu, some_tokens(length))) < 0.05);
    // Rounding can swap two experts or blocks that are nearly tied, which moves the logits by far more than rounding.
    // So this model uses them all.
    convert::Shape shape = convert::find_shape(name).shape;
    shape.mtp = true;
    shape.experts_used = shape.experts;
    shape.indexer.budget = 512;
    const auto smooth = model_file(std::string{convert::find_shape(name).type}, shape);
    Engine<> drafting{smooth, options};
    options.speculation = {.mtp = false};
    Engine<> plain{smooth, options};
    for (unsigned seed = 0; seed < 4; ++seed) {
      const GenerateOptions making{.max_tokens = 20, .sampling = some_sampling(seed)};
      near_ties(plain, some_tokens(20, seed), making.sampling, drafting.generate(some_tokens(20, seed), making).tokens);
    }
  }
}

TEST_CASE("a device goes on with a chain of drafts by itself") {
  for (const std::string name : with_mtp) {
    INFO(name);
    Options options = on_cpu({.mtp = true});
    options.device = DeviceChoice::automatic;
    Engine<> engine{file(name), options, {}, {}, std::make_unique<LateDevice>(1)};
    check_chain(engine);
  }
}

TEST_CASE("cuda: the GPU goes on with a chain of drafts by itself") {
  if (!has_gpu()) return;
  for (const std::string name : with_mtp) {
    INFO(name);
    Options options = on_cpu({.mtp = true});
    options.device = DeviceChoice::cuda;
    Engine<> engine{file(name), options};
    check_chain(engine);
  }
}

// With a simulated acceptance of 1, the text is the drafts'. The device knows no bias, and so goes wrong at times.
TEST_CASE("drafts are the same whether or not the device goes on by itself, and it stops where that is in vain") {
  std::vector<ScoredToken> odd_first;
  for (Token token = 1; token < 500; token += 2) odd_first.push_back({50, token});
  for (const std::uint32_t nodes : {4, 12}) {
    for (unsigned seed = 0; seed < 5; ++seed) {
      CAPTURE(nodes);
      CAPTURE(seed);
      Options options = on_cpu({.depth = 4, .nodes = nodes, .simulated_acceptance = 1});
      GenerateOptions making{.max_tokens = 201, .sampling = some_sampling(seed), .ignore_end = true};
      if (seed == 4) making.sampling = {.temperature = 0, .logit_bias = odd_first};
      const Generation expected = Engine<>{file("tiny-qwen35"), options}.generate(some_tokens(8), making);
      options.device = DeviceChoice::automatic;
      auto device = std::make_unique<LateDevice>(seed);
      const LateDevice& late = *device;
      Engine<> engine{file("tiny-qwen35"), options, {}, {}, std::move(device)};
      check_same(engine.generate(some_tokens(8), making), expected);
      const int rounds = static_cast<int>(expected.decode_passes);
      CHECK(late.chained_drafts() > 0);
      if (nodes == 4 && seed < 3) CHECK(late.chained_drafts() >= 3 * (rounds - 1));
      CHECK(late.chained_drafts() <= (nodes == 4 && seed < 4 ? 3 * rounds + 1 : 6));
    }
  }
}

TEST_CASE("cpu: every architecture gives its own tokens with guesses, for 1 request and for 16") {
  for (const std::string name :
       {"tiny-qwen35", "tiny-qwen35moe", "tiny-qwen4exp", "tiny-gpt-oss", "tiny-gemma4", "tiny-gemma4moe"}) {
    INFO(name);
    const Texts texts{name, 16};
    // The last has to borrow the checkpoints' slots.
    for (const auto [parallel, sequences] : {std::array{1U, 1U}, {16U, 16U}, {16U, 1U}}) {
      Engine<> engine{file(name), on_cpu({.drafter = Oracle{&texts}, .nodes = 24}, sequences)};
      const std::size_t accepted = texts.check_batch(engine, parallel);
      CHECK(accepted > 40);
      // Accepted tokens ride along in the next pass once, and nothing before them does.
      CHECK(engine.replayed_tokens() <= accepted);
    }
    if (!name.starts_with("tiny-qwen")) continue;
    for (const std::uint32_t parallel : {1, 16}) {
      Engine<> engine{file(name), on_cpu({.lookup = parallel > 1, .depth = 2, .nodes = 6}, parallel)};
      texts.check_batch(engine, parallel);
    }
    Engine<> twins{file(name), on_cpu({.draft_model = file(name), .depth = 2, .nodes = 6}, 16)};
    CHECK(texts.check_batch(twins, 16) > 40);
  }
}

TEST_CASE("a recurrent draft model replays only within its trees while its texts take turns") {
  Options options = on_cpu({.mtp = false}, 4);
  options.context = 1000;
  options.checkpoints = 4;
  Engine<> draft{file("tiny-qwen35"), options};
  detail::DraftModelDrafter drafter{draft.model(), vocabulary};
  detail::Controller controller{{.depth = 3, .nodes = 3}};
  Sampler sampler{{}};
  for (std::size_t length = 20; length < 50; length += 1 + length % 3) {
    for (SequenceId text = 0; text < drafter.most_texts(); ++text) {
      const std::vector<Token> history = some_tokens(length, text);
      detail::Guesses guesses;
      guesses.start(history.back());
      controller.start_round(1, 3, 1);
      controller.start(guesses, 3, 100);
      detail::Draft one{history, {guesses, controller, detail::Guesser::drafter, sampler, history, vocabulary, text}};
      drafter.propose({&one, 1});
      CHECK(guesses.size() > 3);
    }
  }
  // The second node of a level has no state of its own to go on from, which costs the path to it.
  CHECK(draft.replayed_tokens() <= 4 * 16 * 3);
}

TEST_CASE("no accepted token of a short chain is computed again, even with no checkpoint to spare") {
  for (const std::uint32_t depth : {3U, 4U, 8U}) {
    Options options = on_cpu({.depth = depth, .nodes = depth, .simulated_acceptance = 0.6});
    options.checkpoints = 0;
    Engine<> engine{file("tiny-qwen35moe"), options};
    const Generation made = engine.generate(some_tokens(8), {.max_tokens = 100, .ignore_end = true});
    CHECK(made.accepted > 30);
    CHECK((engine.replayed_tokens() == 0) == (depth < 8));
  }
}

TEST_CASE("a simulated acceptance takes the first choices at its rate") {
  for (const double rate : {0.0, 0.75, 1.0}) {
    Engine<> engine{file("tiny-qwen35"), on_cpu({.depth = 3, .nodes = 3, .simulated_acceptance = rate})};
    const Generation made = engine.generate(some_tokens(8), {.max_tokens = 401, .ignore_end = true});
    const double expected = 1 + rate + rate * rate + rate * rate * rate;
    CHECK(400.0 / made.decode_passes == doctest::Approx(expected).epsilon(rate == 0.75 ? 0.07 : 1e-9));
  }
}

TEST_CASE("the MTP block is used by default only where there is room, and no other drafter") {
  const auto& path = file("tiny-qwen35moe");
  std::string notes;
  const auto plan = [&](const Speculation& speculation, std::optional<std::uint64_t> ram = {}) {
    Options options = on_cpu(speculation);
    options.ram = ram;
    options.on_note = [&](std::string_view note) { notes += note; };
    return preview<quant::All>(path, options, tier::Auto{}, io::Auto{});
  };
  const Placement roomy = plan({});
  CHECK((roomy.mtp && roomy.ram.draft > 0 && plan({.lookup = true}).mtp));
  const Placement plain = plan({.mtp = false});
  CHECK((!plain.mtp && plain.ram.draft == 0 && plain.tree_rows == 1));
  CHECK(!plan({.draft_model = path}).mtp);
  CHECK(plan({.depth = 0, .nodes = 3}).ram.draft == 0);
  CHECK(notes.empty());

  CHECK(!plan({}, plain.ram.total()).mtp);
  CHECK_CONTAINS(notes, "the MTP block is not used");
  CHECK_CONTAINS(error_of([&] { plan({.mtp = true}, mib(1)); }), ", draft ");
  CHECK_CONTAINS(error_of([&] { plan({.draft_model = path, .mtp = true}); }), "one drafter");
  CHECK_CONTAINS(error_of([&] { plan({.depth = 3, .mtp = false}); }), "no drafter");
  CHECK_CONTAINS(error_of([&] { Engine<>{file("tiny-gemma4"), on_cpu({.mtp = true})}; }), "has no MTP block");
}

TEST_CASE("the output matrix stays resident for the MTP block when a mixture's matrices stream") {
  const auto& path = file("tiny-qwen35moe");
  Options options = on_cpu({.mtp = true});
  Engine<> resident{path, options};
  options.ram = mib(1);
  try {
    const Engine<> refused{path, options};
  } catch (const BudgetError& error) {
    options.ram = error.ram_needed;
  }
  Engine<> engine{path, options};
  REQUIRE(engine.placement().streamed_bytes.disk > 0);
  CHECK(same_bits(drafts_after(engine, some_tokens(30)), drafts_after(resident, some_tokens(30))));
}

TEST_CASE("a draft's best tokens are those of the whole vocabulary that lie below its limit") {
  Engine<> engine{file("tiny-qwen35"), on_cpu({})};
  engine.feed(some_tokens(5));
  const auto best = [&](std::uint32_t count, std::uint32_t tokens) {
    const Row row{7, 5};
    engine.model().start_draft({&row, 1}, count, tokens, detail::Branches::dropped);
    const auto scored = engine.model().finish_draft();
    engine.truncate(0, 5);
    return scored;
  };
  std::vector<ScoredToken> expected = best(64, vocabulary);
  std::erase_if(expected, [](const ScoredToken& one) { return one.token >= 300; });
  REQUIRE(expected.size() > 8);
  REQUIRE(expected.size() < 64);
  CHECK(best(expected.size(), 300) == expected);
}
