// A mixture's pass as two micro-batches, which take turns with the host.
#include <algorithm>
#include <random>

#include "mixtures.hpp"
#include "ntx/convert/named_shapes.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

/// Q8_0, but the device goes on whenever the host multiplies by it, as a real one would.
struct Prodding : quant::Q8_0 {
  static constexpr bool cpu_only = true;

  static float dot(std::span<const Block> row, std::span<const float> vector) {
    if (device != nullptr) device->go_on();
    float sum = 0;
    for (std::size_t i = 0; i < vector.size(); ++i)
      sum += decode(row[i / block_values], static_cast<int>(i % block_values)) * vector[i];
    return sum;
  }
  static inline LateDevice* device = nullptr;
};

using Prodded = quant::Formats<Prodding, quant::F32>;

struct Tantrum {};

/// Evicts at random, and counts the uses that it hears of while the CPU owes the device results.
struct Erratic : tier::Adaptive {
  struct Rule {
    static double after_use(double /*worth*/, double /*uses*/, double /*now*/) {
      early_uses += Prodding::device != nullptr && Prodding::device->awaits_results() ? 1 : 0;
      return 1 + static_cast<double>(random() % 100);
    }
    static bool pays_to_move(double /*newcomer*/, double /*resident*/, double /*now*/) {
      if (tantrum_odds > 0 && random() % tantrum_odds == 0) throw Tantrum{};
      return random() % 2 == 0;
    }
  };
  static Rule cache_rule() { return {}; }
  static inline std::mt19937 random{1};
  static inline int early_uses = 0;
  static inline unsigned tantrum_odds = 0;
};

/// Misses are so slow that micro-batches always pay.
Options slow_host(double cpu_share) {
  Options options = roomy();
  options.threads = 1;
  options.cpu_share = cpu_share;
  options.speeds = {.gpu = 800e9, .link = 1e6, .host = 1e6, .disk = 3e9};
  options.logit_rows = options.sequences = 3;
  options.checkpoints = 8;
  return options;
}

convert::Shape with_many_experts(const std::string& name) {
  convert::Shape shape = convert::find_shape(name).shape;
  shape.experts = 64;
  shape.experts_used = 2;
  return shape;
}

std::vector<convert::Shape> shapes() {
  std::vector<convert::Shape> all{
      {.architecture = "qwen3moe", .layers = 3, .ffn = 128, .experts = 64, .experts_used = 2}};
  for (const char* name : {"tiny-qwen35moe", "tiny-qwen4exp", "tiny-gpt-oss", "tiny-gemma4moe"})
    all.push_back(with_many_experts(name));
  return all;
}

template <class Engine>
std::vector<float> forward_at_last(Engine& engine, std::span<const Row> rows) {
  while (true) {
    try {
      return engine.forward(rows);
    } catch (const Tantrum&) {
      continue;
    }
  }
}

/// Chains, trees and several sequences, each so often that it is recorded. Few tokens come up, so that both
/// micro-batches often miss the same expert.
template <class Engine>
std::vector<float> small_batches(Engine& engine) {
  struct Node {
    SequenceId sequence;
    std::int32_t parent = Row::no_parent;
  };
  const std::vector<std::vector<Node>> batches{{{0}, {0}},
                                               {{0}, {0}, {0}, {0}},
                                               {{1}, {0}, {2}},
                                               {{0}, {0, 0}, {0, 0}, {0, 1}, {0, 2}},
                                               {{0}, {0}, {1}, {1}, {1}, {2}, {2}, {2}},
                                               {{0}, {1}, {0}, {1}}};
  std::mt19937 random{5};
  std::vector<float> logits;
  for (const std::vector<Node>& batch : batches) {
    for (int repeat = 0; repeat < 8; ++repeat) {
      std::vector<Row> rows;
      const auto usual = static_cast<Token>(random() % 500);
      std::array ends{engine.length(0), engine.length(1), engine.length(2)};
      for (const auto& [sequence, parent] : batch) {
        const std::uint32_t position = parent == Row::no_parent ? ends.at(sequence)++ : rows[parent].position + 1;
        rows.push_back({usual + static_cast<Token>(random() % 3), position, sequence, parent});
      }
      std::ranges::copy(forward_at_last(engine, rows), std::back_inserter(logits));
    }
  }
  return logits;
}

}  // namespace

TEST_CASE("micro-batches change no bit, in chains, trees and several sequences of every mixture") {
  for (const convert::Shape& shape : shapes()) {
    const auto path = model_file("Q8_0", shape);
    Engine<> resident{path, slow_host(0), tier::Resident{}, {}, late()()};
    const std::vector<float> expected = small_batches(resident);
    for (unsigned seed = 0; seed < 3; ++seed) {
      INFO(shape.architecture, ", seed ", seed);
      auto device = std::make_unique<LateDevice>(seed);
      const LateDevice& observed = *device;
      const Options options = with_caches(path, late(), slow_host(0.2 + 0.3 * seed), 0.5, 2);
      Engine<quant::All, Erratic> engine{path, options, {}, {}, std::move(device)};
      CHECK(same_bits(small_batches(engine), expected));
      CHECK(observed.overlaps() >= 20);
      CHECK(observed.stalls() == 0);
    }
  }
}

TEST_CASE("the host sees to one micro-batch while it computes for the other, and no failure changes a bit") {
  const auto path = model_file("Q8_0", shapes().front());
  Engine<Prodded> resident{path, slow_host(0), tier::Resident{}, {}, late()()};
  const std::vector<float> expected = small_batches(resident);
  int stalls = 0;
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    auto device = std::make_unique<LateDevice>(seed);
    LateDevice& observed = *device;
    device->stall_once_in(seed % 3 == 1 ? 100 : 0);
    Erratic::tantrum_odds = seed % 3 == 2 ? 60 : 0;
    const Options options = with_caches(path, late(), slow_host(seed % 2 == 0 ? 0.5 : 0.9), 0.5, 2);
    Engine<Prodded, Erratic> engine{path, options, {}, {}, std::move(device)};
    Erratic::early_uses = 0;
    Prodding::device = &observed;
    const std::vector<float> logits = small_batches(engine);
    Prodding::device = nullptr;
    Erratic::tantrum_odds = 0;
    CHECK(same_bits(logits, expected));
    if (seed % 3 == 0) CHECK(Erratic::early_uses > 0);
    if (seed % 3 == 1) stalls += observed.stalled_overlaps();
  }
  CHECK(stalls >= 4);
}

TEST_CASE("the CPU waits for inputs that come after the router's choices, in whole passes and in micro-batches") {
  const auto path = model_file("Q8_0", shapes().front());
  Engine<Prodded> resident{path, slow_host(0), tier::Resident{}, {}, late()()};
  const std::vector<float> expected = small_batches(resident);
  for (const bool is_whole : {true, false}) {
    CAPTURE(is_whole);
    auto device = std::make_unique<LateDevice>(1);
    LateDevice& observed = *device;
    device->delay_inputs();
    Options options = slow_host(0.9);
    if (is_whole) options.speeds = given_speeds;
    Engine<Prodded> engine{path, with_caches(path, late(), options, 0.5, 2), {}, {}, std::move(device)};
    Prodding::device = &observed;
    const std::vector<float> logits = small_batches(engine);
    Prodding::device = nullptr;
    CHECK(same_bits(logits, expected));
    CHECK(observed.exchanges() > 0);
    CHECK((observed.overlaps() == 0) == is_whole);
  }
}

TEST_CASE("the second micro-batch uses what was copied for the first, which the first's next layer leaves alone") {
  const auto path = model_file("Q8_0", shapes().front());
  std::vector<Token> tokens = some_tokens(200);
  for (std::size_t i = 0; i < tokens.size(); i += 2) tokens[i + 1] = tokens[i];
  Engine<Prodded> resident{path, slow_host(0), tier::Resident{}, {}, late()()};
  auto device = std::make_unique<LateDevice>(1);
  LateDevice& observed = *device;
  Engine<Prodded> engine{path, with_caches(path, late(), slow_host(0.5), 0.5, 2), {}, {}, std::move(device)};
  Prodding::device = &observed;
  const std::vector<float> logits = all_logits(engine, tokens, 2);
  Prodding::device = nullptr;
  CHECK(same_bits(logits, all_logits(resident, tokens, 2)));
  CHECK(observed.resumed_copies() > 0);
}

TEST_CASE("a pass stays whole if it misses little, if the CPU has no share, or if only VRAM has some experts") {
  const auto path = model_file("Q8_0", shapes().front());
  const auto overlaps = [&](const Options& options, double ram) {
    auto device = std::make_unique<LateDevice>(1);
    const LateDevice& observed = *device;
    Engine<> engine{path, with_caches(path, late(), options, 0.5, ram), {}, {}, std::move(device)};
    all_logits(engine, some_tokens(40), 4);
    REQUIRE(observed.exchanges() > 0);
    return observed.overlaps();
  };
  Options fast_host = slow_host(0.5);
  fast_host.speeds = given_speeds;
  CHECK(overlaps(slow_host(0.5), 2) > 0);
  CHECK(overlaps(fast_host, 2) == 0);
  CHECK(overlaps(slow_host(0), 2) == 0);
  CHECK(overlaps(slow_host(0.5), 0.85) == 0);
}

TEST_CASE("passes of more shapes than have room as micro-batches stay whole, and are not recorded again and again") {
  const auto path = model_file("Q8_0", shapes().front());
  auto device = std::make_unique<LateDevice>(1);
  const LateDevice& observed = *device;
  Engine<> engine{path, with_caches(path, late(), slow_host(0.5), 0.5, 2), {}, {}, std::move(device)};
  const auto go_round = [&](int times) {
    for (int time = 0; time < times; ++time) {
      engine.truncate(0, 0);
      for (std::size_t rows = 2; rows <= 8; ++rows) all_logits(engine, some_tokens(rows, time), rows);
    }
  };
  go_round(12);
  const int recordings = observed.recordings();
  const int overlaps = observed.overlaps();
  go_round(5);
  CHECK(recordings >= 7);
  CHECK(observed.recordings() == recordings);
  CHECK(observed.overlaps() - overlaps >= 5 * 3);
  CHECK(observed.overlaps() - overlaps <= 5 * 5);
}

TEST_CASE("cuda: micro-batches change only the rounding, and repeat to the bit") {
  if (!has_gpu()) return;
  for (const convert::Shape& shape : shapes()) {
    for (const char* type : {"Q8_0", "F16"}) {
      INFO(shape.architecture, " in ", std::string{type});
      const auto path = model_file(type, shape);
      Engine<> resident{path, slow_host(0), tier::Resident{}, {}, cuda()};
      const std::vector<float> expected = small_batches(resident);
      const Options options = with_caches(path, cuda, slow_host(0.5), 0.5, 2);
      const auto offloaded = [&] {
        Engine<> engine{path, options, {}, {}, cuda()};
        return small_batches(engine);
      };
      const std::vector<float> logits = offloaded();
      CHECK(part_of_rows_within(0.04, logits, expected, resident.placement().model.vocabulary) >= 0.9);
      CHECK(same_bits(offloaded(), logits));
    }
  }
}
