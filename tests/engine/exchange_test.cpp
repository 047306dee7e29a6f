// Decoding a mixture whose device posts its misses to the host, and what happens when the host is late.
#include <array>
#include <chrono>
#include <functional>
#include <thread>

#include "mixtures.hpp"
#include "ntx/convert/named_shapes.hpp"
#include "ntx/model/model.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

/// Keeps the host from answering for longer than a GPU waits, once it is armed.
struct Drowsy : tier::Adaptive {
  struct Rule : Restless::LeastRecent {
    static double after_use(double /*worth*/, double /*uses*/, double now) {
      if (uses_until_sleep-- == 1)
        std::this_thread::sleep_for(std::chrono::nanoseconds{detail::ExpertExchange::patience_ns * 3 / 2});
      return now;
    }
  };
  static Rule cache_rule() { return {}; }
  static inline long uses_until_sleep = 0;
};

/// Moves experts at every other chance, so that an early copy is either used where it lies or moved to its slot.
struct Fickle : tier::Adaptive {
  struct Rule : Restless::LeastRecent {
    static bool pays_to_move(double /*newcomer*/, double /*resident*/, double /*now*/) { return ++chances % 2 == 0; }
  };
  static Rule cache_rule() { return {}; }
  static inline unsigned chances = 0;
};

/// The rings of both have slots for early copies. These down matrices are longer than a first such copy.
std::filesystem::path large_experts() {
  return model_file("F16",
                    {.layers = 4, .width = 512, .ffn = 1280, .experts = 8, .experts_used = 2, .skewed_routers = true});
}

/// An early copy takes one of them and a part of the next, and the device leads passes of three rows.
std::filesystem::path small_experts() {
  return model_file("F16",
                    {.layers = 4, .width = 256, .ffn = 416, .experts = 24, .experts_used = 2, .skewed_routers = true});
}

/// With little RAM and a text that goes in circles, a guess is often an expert that is just being written back.
void check_head_start(const std::filesystem::path& path, std::size_t rows, const MakeDevice& make, double cpu_share,
                      std::unique_ptr<detail::Device> device, const std::function<void()>& then = {}) {
  std::vector<Token> tokens(120);
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<Token>(i / 30 * 8 + i % (3 + i / 30));
  Engine<> resident{path, roomy(), tier::Resident{}, {}, make()};
  Options options = roomy();
  options.cpu_share = cpu_share;
  options = with_caches(path, make, options, 0.65, 0.8);
  Engine<quant::All, Fickle> engine{path, options, {}, {}, std::move(device)};
  CHECK(same_bits(all_logits(engine, tokens, rows), all_logits(resident, tokens, rows)));
  CHECK(engine.expert_traffic().found.disk == 0);
  if (then) then();
}

std::vector<std::pair<std::filesystem::path, std::size_t>> files_and_rows() {
  return {{large_experts(), 1}, {small_experts(), 1}, {small_experts(), 3}};
}

/// The caches' sizes are as for with_caches(). RAM's goes by the seed's parity.
void check_stalls(double vram, const std::array<double, 2>& ram, bool reads_disk) {
  const auto path = model_file("Q4_K_M", qwen);
  Engine<> resident{path, roomy(), tier::Resident{}, {}, late()()};
  const std::vector<float> expected = chunks(resident);
  for (unsigned seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    auto device = std::make_unique<LateDevice>(seed);
    const LateDevice& observed = *device;
    device->stall_once_in(seed < 2 ? 0 : 12);
    Options options = roomy();
    options.cpu_share = seed % 3 * 0.4;
    options = with_caches(path, late(), options, vram, ram[seed % 2]);
    Engine<quant::All, Restless> engine{path, options, {}, {}, std::move(device)};
    CHECK(same_bits(chunks(engine), expected));
    CHECK((engine.expert_traffic().found.disk > 0) == reads_disk);
    CHECK((observed.stalls() > 0) == (seed >= 2));
    if (seed < 2) CHECK(observed.exchanges() == 3 * (1 + 5 + 9) * qwen.layers);  // Each pass of one or two rows.
  }
}

}  // namespace

TEST_CASE("a head start on the next layer's likely miss changes no bit") {
  for (const auto& [path, rows] : files_and_rows()) {
    for (const double share : {0.0, 0.3, 0.6}) {
      INFO(path.string(), ", ", std::size_t{rows}, " rows, a share of ", share);
      auto device = std::make_unique<LateDevice>(3);
      const LateDevice& observed = *device;
      if (share != 0.3) device->hurry_uploads();
      check_head_start(path, rows, late(), share, std::move(device), [&] { CHECK(observed.resumed_copies() > 0); });
    }
  }
}

TEST_CASE("cuda: a head start on the next layer's likely miss changes no bit") {
  if (!has_gpu()) return;
  for (const auto& [path, rows] : files_and_rows()) check_head_start(path, rows, cuda, 0, cuda());
}

TEST_CASE("cuda: the CPU's share of an exchange changes only the rounding") {
  if (!has_gpu()) return;
  for (const char* type : {"Q4_K_M", "F16"}) {
    const auto path =
        model_file(type, {.layers = 2, .ffn = 256, .experts = 32, .experts_used = 2, .tensor_per_expert = true});
    for (const double share : {0.3, 0.65, 1.0}) {
      INFO(std::string{type}, " with a share of ", share);
      Options options = roomy(300);
      options.cpu_share = share;
      Engine<> engine{path, with_caches(path, cuda, options, 0.5, 2), {}, {}, cuda()};
      check_against_reference(engine, path, 0.04);
      CHECK(engine.expert_traffic().on_cpu > 0);
    }
  }
}

TEST_CASE("the link and the CPU can share the rows of one matrix") {
  const auto path = large_experts();
  Engine<> resident{path, roomy(), tier::Resident{}, {}, late()()};
  Options options = roomy();
  options.cpu_share = 0.3;
  Engine<> engine{path, with_caches(path, late(), options, 0.5, 2), {}, {}, late()()};
  CHECK(same_bits(all_logits(engine, some_tokens(40), 1), all_logits(resident, some_tokens(40), 1)));
  constexpr std::uint64_t matrix_bytes = 512 * 1280 * 2;
  CHECK(engine.expert_traffic().on_cpu % matrix_bytes != 0);
}

TEST_CASE("cuda: the link and the CPU can share the rows of one matrix, which changes only the rounding") {
  if (!has_gpu()) return;
  for (const auto& [type, row_bytes] : {std::pair{"Q8_0", 512 / 32 * 34}, {"F16", 512 * 2}}) {
    INFO(std::string{type});
    const auto path = model_file(type, {.layers = 3, .width = 512, .ffn = 1280, .experts = 24, .experts_used = 2});
    for (const std::size_t rows : {1, 2}) {
      Engine<> resident{path, roomy(), tier::Resident{}, {}, cuda()};
      Options options = roomy();
      options.cpu_share = 0.3;
      Engine<> engine{path, with_caches(path, cuda, options, 0.5, 2), {}, {}, cuda()};
      const std::vector<Token> tokens = some_tokens(24);
      CHECK(relative_error(all_logits(engine, tokens, rows), all_logits(resident, tokens, rows)) < 0.04);
      CHECK(engine.expert_traffic().on_cpu % (1280 * row_bytes) != 0);
    }
  }
}

TEST_CASE("a text that outgrows a recording gets the next one at once, and the same bits") {
  const auto path = model_file("Q4_K_M", qwen);
  const std::vector<Token> tokens = some_tokens(1100);
  for (const auto& [rows, length] : {std::pair<std::size_t, int>{1, 256}, {2, 1024}}) {
    INFO(std::size_t{rows}, " rows");
    Options options = roomy();
    options.context = tokens.size();
    Engine<> resident{path, options, tier::Resident{}, {}, late()()};
    auto device = std::make_unique<LateDevice>(1);
    const LateDevice& observed = *device;
    options.cpu_share = 0.5;
    Engine<> engine{path, with_caches(path, late(), options, 0.6, 2), {}, {}, std::move(device)};
    std::size_t done = 0;
    for (const auto& [end, recordings] : {std::pair{length, 1}, {length + 2, 2}, {length + 44, 2}}) {
      const std::span stretch = std::span{tokens}.first(end).subspan(std::exchange(done, end));
      CHECK(same_bits(all_logits(engine, stretch, rows), all_logits(resident, stretch, rows)));
      CHECK(observed.recordings() == recordings);
    }
  }
}

TEST_CASE("the first passes of a shape count as quicker than they were, unless shapes drive each other out") {
  const auto path = model_file("Q4_K_M", qwen);
  const auto usual = [](Engine<>& engine, std::size_t rows) {
    all_logits(engine, some_tokens(rows), rows);
    return engine.model().usual_seconds(1000);
  };
  Engine<> engine{path, roomy(), tier::Resident{}, {}, late()()};
  for (int pass = 0; pass < 3; ++pass) CHECK(usual(engine, 2) < 900);
  const double with_recording = usual(engine, 2);
  CHECK((with_recording > 900 && with_recording < 1000));
  CHECK(usual(engine, 2) == 1000);
  CHECK(usual(engine, 16) == 1000);
  Engine<> on_cpu{path, roomy()};
  CHECK(usual(on_cpu, 2) == 1000);

  // Each number of rows is another shape once the text is longer.
  Engine<> crowded{model_file("Q8_0"), roomy(256), tier::Resident{}, {}, late()()};
  for (int length = 0; length < 2; ++length) {
    for (std::size_t rows = 1; rows <= 8; ++rows) CHECK(usual(crowded, rows) < 1000);
    if (length == 0) crowded.feed(some_tokens(240));
  }
  CHECK(usual(crowded, 16) == 1000);
}

TEST_CASE("a cold cache leaves the CPU its share") {
  const auto path = model_file("Q4_K_M", qwen);
  Options options = roomy();
  options.cpu_share = 0.7;
  Engine<> engine{path, with_caches(path, late(), options, 0.4, 2), {}, {}, late()()};
  engine.feed(std::vector{5});
  const ExpertTraffic traffic = engine.expert_traffic();
  CHECK(traffic.on_cpu > traffic.found.ram / 2);
}

TEST_CASE("decoding exchanges its misses with the host, and a stall changes no bit and loses no expert") {
  // With less RAM, some experts are only in VRAM, and are written back.
  check_stalls(0.6, {2, 0.85}, false);
}

TEST_CASE("an exchange reads its misses from disk, and a stall changes no bit") {
  check_stalls(0.5, {0.45, 0.45}, true);
}

TEST_CASE("the host leads where the disk is slow, or where several rows read much from it") {
  const auto exchanges = [](const std::filesystem::path& path, double cached, double disk_speed, std::size_t rows) {
    auto device = std::make_unique<LateDevice>(1);
    const LateDevice& observed = *device;
    Options options = roomy();
    options.speeds.disk = disk_speed;
    Engine<> engine{path, with_caches(path, late(), options, cached, cached), {}, {}, std::move(device)};
    all_logits(engine, some_tokens(24 * rows), rows);
    REQUIRE(engine.expert_traffic().found.disk > 0);
    return observed.exchanges();
  };
  CHECK(exchanges(model_file("Q4_K_M", qwen), 0.5, 1e9, 1) == 24 * qwen.layers);
  CHECK(exchanges(model_file("Q4_K_M", qwen), 0.5, 1e6, 1) == 0);
  const auto large = model_file("F16", {.layers = 3, .width = 512, .ffn = 1280, .experts = 24, .experts_used = 2});
  CHECK(exchanges(large, 0.3, 1e10, 1) == 24 * 3);
  const int with_two_rows = exchanges(large, 0.3, 1e10, 2);
  CHECK(with_two_rows > 0);
  CHECK(with_two_rows < 24 * 3);
}

TEST_CASE("cuda: an exchange's reads from disk change no bit, though they pass through the same memory") {
  if (!has_gpu()) return;
  const auto path = model_file("Q4_K_M", qwen);
  Engine<> resident{path, roomy(), tier::Resident{}, {}, cuda()};
  Engine<> engine{path, with_caches(path, cuda, roomy(), 0.5, 0.5), {}, {}, cuda()};
  CHECK(same_bits(all_logits(engine, some_tokens(200), 1), all_logits(resident, some_tokens(200), 1)));
  CHECK(engine.expert_traffic().found.disk > 0);
}

TEST_CASE("a stall changes no bit of a model whose state cannot be rewound") {
  for (const std::string name : {"tiny-qwen35moe", "tiny-qwen4exp", "tiny-gpt-oss"}) {
    INFO(name);
    convert::Shape shape = convert::find_shape(name).shape;
    shape.experts = 48;
    const auto path = model_file("Q8_0", shape);
    Engine<> resident{path, roomy(), tier::Resident{}, {}, late()()};
    auto device = std::make_unique<LateDevice>(1);
    const LateDevice& observed = *device;
    device->stall_once_in(20);
    Options options = roomy();
    options.cpu_share = 0.5;
    Engine<> engine{path, with_caches(path, late(), options, 0.6, 2), {}, {}, std::move(device)};
    CHECK(same_bits(chunks(engine), chunks(resident)));
    CHECK(observed.stalls() > 1);
  }
}

TEST_CASE("cuda: the GPU stops waiting for a host that sleeps, and the pass is run again") {
  if (!has_gpu()) return;
  const auto path = model_file("Q4_K_M", qwen);
  Engine<> resident{path, roomy(), tier::Resident{}, {}, cuda()};
  const std::vector<Token> tokens = some_tokens(40);
  const std::vector<float> expected = all_logits(resident, tokens, 1);
  Engine<quant::All, Drowsy> engine{path, with_caches(path, cuda, roomy(), 0.6, 0.85), {}, {}, cuda()};
  for (const long uses : {200, 309}) {
    Drowsy::uses_until_sleep = uses;
    engine.truncate(0, 0);
    CHECK(same_bits(all_logits(engine, tokens, 1), expected));
    CHECK(Drowsy::uses_until_sleep < 0);
  }
  CHECK(engine.expert_traffic().found.disk == 0);
}
