// What the forward pass computes.
#include "harness.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

constexpr std::array types{"F32",  "F16",     "BF16",  "Q4_0-pure", "Q4_1",   "Q5_0",   "Q5_1",   "Q8_0",
                           "Q4_K", "Q5_K",    "Q6_K",  "Q2_K",      "Q3_K",   "IQ4_NL", "IQ4_XS", "MXFP4",
                           "Q2_0", "IQ3_XXS", "IQ3_S", "IQ2_XXS",   "IQ2_XS", "IQ2_S",  "IQ1_M",  "mixed"};

/// The F16 cache and TF32 products cost well under the first, and 8-bit activations under the second.
double tolerance(std::string_view type) {
  return type.find('Q') != std::string_view::npos || type == "MXFP4" || type == "mixed" ? 0.04 : 0.004;
}

void check_against_reference(DeviceChoice device, const char* type, const convert::Shape& shape) {
  CAPTURE(type);
  const auto path = model_file(type, shape);
  const std::vector<Token> tokens = some_tokens(40);
  const std::vector<float> expected = reference_logits(path, tokens);
  Engine<> engine{path, {.context = 128, .device = device}};
  Engine<> cpu{path, {.context = 128, .device = DeviceChoice::cpu}};
  const std::vector<float> on_cpu = all_logits(cpu, tokens, 40);
  for (const std::size_t batch : {1, 3, 40}) {
    CAPTURE(batch);
    engine.truncate(0, 0);
    const std::vector<float> logits = all_logits(engine, tokens, batch);
    CHECK(relative_error(logits, expected) < tolerance(type));
    CHECK((device == DeviceChoice::cpu ? same_bits(logits, on_cpu) : relative_error(logits, on_cpu) < tolerance(type)));
  }
}

void check_formats_and_shapes(DeviceChoice device) {
  for (const char* type : types) check_against_reference(device, type, {});
  const convert::RopeScaling scaling{.factor = 8, .original_context = 32};
  check_against_reference(device, "F32", {.rope_scaling = scaling, .attention_biases = true, .ffn_biases = true});
  check_against_reference(
      device, "F16",
      {.width = 100, .ffn = 77, .heads = 3, .kv_heads = 1, .head_size = 20, .vocabulary = 501, .tied = true});
  check_against_reference(device, "Q8_0",
                          {.width = 96, .ffn = 160, .heads = 2, .kv_heads = 2, .head_size = 128, .vocabulary = 5003});
}

/// A tree and a second sequence share a pass; each row must get what its own path gives alone.
void check_trees(DeviceChoice device) {
  const auto path = model_file("F32");
  Engine<> engine{path, {.context = 64, .device = device}};
  const auto check_row = [&](std::span<const float> logits, std::size_t row, const std::vector<Token>& text) {
    Engine<> alone{path, {.context = 64, .device = device}};
    const std::span<const float> expected = alone.feed(text);
    const auto actual = logits.subspan(row * expected.size(), expected.size());
    CHECK((device == DeviceChoice::cpu ? same_bits(actual, expected) : relative_error(actual, expected) < 0.004));
  };
  engine.feed(std::vector{7, 8});
  engine.feed(std::vector{9}, 5);
  const std::vector<Row> rows{{10, 2},       {20, 1, 5},    {11, 3, 0, 0}, {12, 3, 0, 0},
                              {13, 4, 0, 3}, {14, 4, 0, 3}, {15, 4, 0, 2}};
  const std::vector<float> logits = engine.forward(rows);
  check_row(logits, 1, {9, 20});
  check_row(logits, 3, {7, 8, 10, 12});
  check_row(logits, 4, {7, 8, 10, 12, 13});
  check_row(logits, 5, {7, 8, 10, 12, 14});
  check_row(logits, 6, {7, 8, 10, 11, 15});

  engine.keep(5);
  CHECK(engine.free_context() == 64 - 5 - 2);
  check_row(engine.feed(std::vector{30}), 0, {7, 8, 10, 12, 14, 30});
  check_row(engine.feed(std::vector{31}, 5), 0, {9, 20, 31});
}

/// Long enough for the largest batches' kernels, and for decoding to be recorded for three lengths.
void check_long_text(DeviceChoice device) {
  const std::vector<Token> tokens = some_tokens(530);
  for (const char* type : {"F16", "Q4_K"}) {
    const auto path = model_file(type);
    const std::vector<float> expected = reference_logits(path, tokens);
    for (const CacheType cache_type : {CacheType::f16, CacheType::q8_0}) {
      Engine<> engine{path, {.context = 530, .device = device, .cache_type = cache_type}};
      for (const std::size_t batch : {1, 8, 512}) {
        INFO(type, ", batch ", batch, ", cache type ", static_cast<int>(cache_type));
        engine.truncate(0, 0);
        // The Q8_0 cache rounds as 8-bit activations do.
        CHECK(relative_error(all_logits(engine, tokens, batch), expected) <
              tolerance(cache_type == CacheType::f16 ? type : "Q8_0"));
      }
    }
  }
}

}  // namespace

TEST_CASE("cpu: logits match a float64 reference, whatever the batch") { check_formats_and_shapes(DeviceChoice::cpu); }
TEST_CASE("cpu: trees and sequences") { check_trees(DeviceChoice::cpu); }

TEST_CASE("cpu: a row's logits do not depend on which others want theirs") {
  Engine<> engine{model_file("Q8_0"), {.context = 128, .device = DeviceChoice::cpu, .speeds = given_speeds}};
  const std::size_t vocabulary = engine.placement().model.vocabulary;
  const std::vector<Token> tokens = some_tokens(41);
  const std::vector<float> all = all_logits(engine, tokens, tokens.size());
  for (const std::vector<std::uint32_t>& wanted : {std::vector<std::uint32_t>{}, {0}, {39}, {7, 8}, {3, 20, 30}}) {
    engine.truncate(0, 0);
    std::vector<Row> rows;
    std::vector<float> expected;
    for (std::uint32_t at = 0; at < 40; ++at) {
      rows.push_back({tokens[at], at, 0, Row::no_parent, std::ranges::count(wanted, at) > 0});
      if (rows.back().wants_logits) std::copy_n(&all[at * vocabulary], vocabulary, std::back_inserter(expected));
    }
    CHECK(engine.forward(rows) == expected);
    CHECK(same_bits(all_logits(engine, std::span{tokens}.last(1), 1), std::span{all}.last(vocabulary)));
  }
}

TEST_CASE("cuda: logits match a float64 reference and the CPU") {
  if (has_gpu()) check_formats_and_shapes(DeviceChoice::cuda);
}
TEST_CASE("cuda: trees and sequences") {
  if (has_gpu()) check_trees(DeviceChoice::cuda);
}

TEST_CASE("cpu: a long text with either cache") { check_long_text(DeviceChoice::cpu); }
TEST_CASE("cuda: a long text with either cache") {
  if (has_gpu()) check_long_text(DeviceChoice::cuda);
}

TEST_CASE("a Q8_0 cache takes 17/32 of the room, and needs heads of whole groups") {
  const auto cache_bytes = [](const convert::Shape& shape, CacheType type) {
    return Engine<>{model_file("F32", shape), {.context = 256, .device = DeviceChoice::cpu, .cache_type = type}}
        .placement()
        .ram.kv_cache;
  };
  CHECK(cache_bytes({}, CacheType::q8_0) * 32 == cache_bytes({}, CacheType::f16) * 17);
  CHECK_CONTAINS(error_of<UsageError>([&] { cache_bytes({.head_size = 18}, CacheType::q8_0); }), "this model's are 18");
}

TEST_CASE("heads that the GPU cannot take go to the CPU") {
  check_against_reference(DeviceChoice::automatic, "F32", {.head_size = 18});
  CHECK_CONTAINS(
      error_of<DeviceError>([] { Engine<>{model_file("F32", {.head_size = 18}), {.device = DeviceChoice::cuda}}; }),
      "heads of 18");
}

TEST_CASE("a wrong batch is refused and changes nothing") {
  Engine<> engine{model_file("Q8_0"), {.context = 8, .batch = 4, .device = DeviceChoice::cpu}};
  const auto refusal = [&](const std::vector<Row>& rows) {
    return error_of<UsageError>([&] { engine.forward(rows); });
  };
  engine.feed(some_tokens(5));
  CHECK_CONTAINS(refusal({{512, 5}}), "token 512 is outside the vocabulary");
  CHECK_CONTAINS(refusal({{-1, 5}}), "token -1");
  CHECK_CONTAINS(refusal({{1, 5}, {1, 7}}), "row 1: its position is 7, but 6 comes next");
  CHECK_CONTAINS(refusal({{1, 5}, {1, 0, 1, 0}}), "no earlier row of its sequence");
  CHECK_CONTAINS(refusal({{1, 5}, {1, 6}, {1, 7}, {1, 8}}), "the context is full");
  CHECK_CONTAINS(refusal(std::vector<Row>(5)), "more than the batch of 4");
  CHECK_CONTAINS(error_of<UsageError>([&] { engine.feed(some_tokens(4)); }), "room for 3 more tokens, not 4");
  CHECK_CONTAINS(error_of<UsageError>([&] { engine.feed(std::vector{1, 2, 512}, 1); }), "token 512");
  CHECK(engine.length(0) == 5);
  CHECK(engine.free_context() == 3);
}

TEST_CASE("generation") {
  Engine<> engine{model_file("Q8_0"), {.context = 40, .batch = 4, .device = DeviceChoice::cpu}};
  const std::vector<Token> prompt = some_tokens(10);
  GenerateOptions options{.max_tokens = 12, .sampling = {.temperature = 0}, .ignore_end = true};
  std::string streamed;
  const Generation whole = engine.generate(prompt, options, [&](std::string_view text) { streamed += text; });
  CHECK(whole.text == streamed);
  CHECK(whole.finish == Finish::max_tokens);
  CHECK(whole.prompt_passes == 3);
  CHECK(whole.decode_passes == 11);

  SUBCASE("greedy takes the best logit") {
    engine.truncate(0, 0);
    std::span<const float> logits = engine.feed(prompt);
    for (const Token token : whole.tokens) {
      CHECK(std::ranges::max_element(logits) - logits.begin() == token);
      logits = engine.feed({&token, 1});
    }
  }
  SUBCASE("a stop string is left out") {
    const auto letter = std::ranges::find_if(whole.text, [](char c) { return c > ' ' && c < 127; });
    REQUIRE(letter != whole.text.end());
    options.stop = {std::string{*letter}};
    const Generation stopped = engine.generate(prompt, options);
    CHECK(stopped.finish == Finish::stop_string);
    CHECK(stopped.text == std::string{whole.text.begin(), letter});
  }
  SUBCASE("a callback cancels") {
    CHECK(engine.generate(prompt, options, [](std::string_view) { return false; }).finish == Finish::cancelled);
    CHECK(engine.generate(prompt, options).tokens == whole.tokens);
  }
  SUBCASE("the context ends it") {
    options.max_tokens = -1;
    const Generation full = engine.generate(prompt, options);
    CHECK(full.finish == Finish::context_full);
    CHECK(full.tokens.size() == 31);
    CHECK_CONTAINS(error_of([&] { engine.generate(some_tokens(41)); }), "41 tokens, but the context holds 40");
  }
  SUBCASE("a seed repeats") {
    options.sampling = {.temperature = 1, .seed = 1};
    const auto first = engine.generate(prompt, options).tokens;
    CHECK(engine.generate(prompt, options).tokens == first);
    options.sampling.seed = 2;
    CHECK(engine.generate(prompt, options).tokens != first);
  }
}
