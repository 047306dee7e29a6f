// Mixtures of experts: what they compute, and that their caches change nothing but the speed.
#include "io/faults.hpp"
#include "mixtures.hpp"
#include "ntx/convert/named_shapes.hpp"
#include "ntx/io/read_range.hpp"
#include "watched.hpp"

using namespace ntx;
using namespace ntx::test;
using tier::Tier;

namespace {

const convert::Shape mixtral{.layers = 3, .ffn = 256, .experts = 8, .experts_used = 2};
const convert::Shape scattered{.layers = 2, .ffn = 256, .experts = 8, .experts_used = 2, .tensor_per_expert = true};
const convert::Shape granite{.architecture = "granitemoe",
                             .layers = 4,
                             .width = 512,
                             .ffn = 256,
                             .vocabulary = 515,
                             .tied = true,
                             .experts = 16,
                             .experts_used = 4,
                             .scales = {12, 1.0F / 64, 0.22F, 6}};

constexpr auto cache_sizes =
    std::to_array<std::pair<double, double>>({{0, 0}, {0.1, 0}, {0, 0.4}, {0.4, 0.4}, {0.6, 0.8}, {0.5, 2}});

void check_cache_sizes(const std::filesystem::path& path, const MakeDevice& device, std::uint32_t batch,
                       const std::vector<MakeBackend>& backends, double cpu_share = 0) {
  Options options = roomy(batch);
  Engine<> resident{path, options, tier::Resident{}, {}, device()};
  const std::vector<float> expected = chunks(resident);
  const Tier nearest = resident.placement().nearest;
  CHECK(resident.expert_traffic().hit_rate(nearest) == 1);

  options.cpu_share = cpu_share;
  ExpertTraffic all;
  const auto check = [&](auto engine) {
    const Placement& placement = engine.placement();
    CHECK(placement.vram.total() <= placement.vram.budget);
    CHECK(placement.ram.total() <= placement.ram.budget);
    CHECK(same_bits(chunks(engine), expected));
    CHECK(placement.streamed_bytes.total() == 0);
    if (placement.pass_bytes.disk == 0) CHECK(engine.expert_traffic().found.disk == 0);
    all += engine.expert_traffic();
  };
  for (std::size_t size = 0; size < cache_sizes.size(); ++size) {
    const auto [vram, ram] = cache_sizes[size];
    const MakeBackend& backend = backends[size % backends.size()];
    INFO(backend().describe(), ", caches of ", vram, " and ", ram);
    const Options sized = with_caches(path, device, options, vram, ram);
    check(Engine<>{path, sized, {}, backend(), device()});
    check(Engine<quant::All, Restless>{path, sized, {}, backend(), device()});
  }
  check(Engine<>{path, options, tier::Streaming{}, {}, device()});
  CHECK(std::min({all.found[nearest], all.found.ram, all.found.disk}) > 0);
  CHECK((all.on_cpu > 0) == (cpu_share > 0));
}

/// Long prompts, which take back the scratch that the cache has borrowed, and decoding after each.
std::vector<float> long_and_short(Engine<>& engine) {
  std::vector<float> logits;
  for (const std::size_t length : {40, 700, 64, 65, 600, 129, 256, 512, 1024}) {
    engine.truncate(0, 0);
    std::ranges::copy(engine.feed(some_tokens(length, length)), std::back_inserter(logits));
    for (const Token token : some_tokens(12, length))
      std::ranges::copy(engine.feed({&token, 1}), std::back_inserter(logits));
  }
  return logits;
}

void check_long_prompts(const std::filesystem::path& path, const MakeDevice& device) {
  Options options = roomy(1024);
  options.context = 1100;
  Engine<> resident{path, options, tier::Resident{}, {}, device()};
  const std::vector<float> expected = long_and_short(resident);
  for (const double ram : {2.0, 0.75, 0.3}) {
    CAPTURE(ram);
    Engine<> engine{path, with_caches(path, device, options, 0.6, ram), {}, {}, device()};
    CHECK(same_bits(long_and_short(engine), expected));
    if (engine.placement().pass_bytes.disk == 0) CHECK(engine.expert_traffic().found.disk == 0);
  }
}

void check_long_prompts(const MakeDevice& device) {
  check_long_prompts(model_file("Q4_K_M", qwen), device);
  for (const char* name : {"tiny-qwen35moe", "tiny-qwen4exp", "tiny-gpt-oss", "tiny-gemma4moe"}) {
    INFO(std::string{name});
    convert::Shape shape = convert::find_shape(name).shape;
    shape.experts = 64;
    check_long_prompts(model_file("Q8_0", shape), device);
  }
}

/// From the least budgets, where every matrix but the routers is on disk, up to those that hold them all.
void check_streamed_matrices(const std::filesystem::path& path, const MakeDevice& device, double cpu_share = 0) {
  Options options = roomy();
  Engine<> resident{path, options, tier::Resident{}, {}, device()};
  const std::vector<float> expected = chunks(resident);
  const std::uint64_t matrices = resident.placement().resident_bytes;
  options.cpu_share = cpu_share;
  options.vram = options.ram = 0;
  const BudgetError least = refusal([&] { Engine<>{path, options, {}, {}, device()}; });
  const std::vector<MakeBackend> backends = host_backends();
  tier::Bytes streamed;
  std::size_t turn = 0;
  for (const auto& [vram, ram] : {std::pair{0.0, 0.0}, {0.5, 0.0}, {0.0, 0.6}, {0.6, 0.8}, {0.3, 4.0}, {0.3, 40.0}}) {
    options.vram = least.vram_needed + vram * matrices;
    options.ram = least.ram_needed + ram * matrices;
    Engine<> engine{path, options, {}, backends[turn++ % backends.size()](), device()};
    const Placement& placement = engine.placement();
    INFO(engine.describe_io(), ", room for ", vram, " and ", ram, " of the matrices");
    CHECK(placement.vram.total() <= placement.vram.budget);
    CHECK(placement.ram.total() <= placement.ram.budget);
    CHECK(placement.resident_bytes + placement.streamed_bytes.total() == matrices);
    CHECK(same_bits(chunks(engine), expected));
    streamed.ram += placement.streamed_bytes.ram;
    streamed.disk += placement.streamed_bytes.disk;
  }
  CHECK(streamed.disk > 0);
  CHECK((streamed.ram > 0) == (resident.placement().nearest == Tier::vram));

  options.vram = options.ram = 0;
  const BudgetError whole = refusal([&] { Engine<>{path, options, tier::Resident{}, {}, device()}; });
  options.vram = whole.vram_needed;
  options.ram = whole.ram_needed;
  CHECK(Engine<>{path, options, tier::Resident{}, {}, device()}.placement().resident_bytes == matrices);
}

void check_formats(const MakeDevice& device, double cpu_share) {
  for (const auto& [type, tolerance] : {std::pair{"F16", 0.004}, {"Q4_K_M", 0.04}, {"mixed", 0.04}}) {
    CAPTURE(type);
    const auto path = model_file(type, scattered);
    Options options = roomy(300);
    options.cpu_share = cpu_share;
    Engine<> engine{path, cpu_share > 0 ? with_caches(path, device, options, 0.4, 2) : options, {}, {}, device()};
    check_against_reference(engine, path, tolerance);
    CHECK((engine.expert_traffic().on_cpu > 0) == (cpu_share > 0));
  }
}

}  // namespace

TEST_CASE("cpu: a mixture matches a float64 reference") { check_formats(cpu, 0); }

TEST_CASE("cuda: a mixture matches a float64 reference, resident and with the CPU's help") {
  if (!has_gpu()) return;
  for (const double share : {0.0, 0.6, 1.0}) check_formats(cuda, share);
}

TEST_CASE("cpu: a mixture's logits are bit-identical for every size of cache") {
  check_cache_sizes(model_file("Q4_K_M", qwen, 2), cpu, 16, host_backends());
  check_cache_sizes(model_file("mixed", scattered), cpu, 16, host_backends());
}

TEST_CASE("a device that works late gets bit-identical logits for every size of cache") {
  check_cache_sizes(model_file("Q4_K_M", qwen, 2), late(), 64, host_backends());
  check_cache_sizes(model_file("mixed", scattered), late(), 16, host_backends());
  check_cache_sizes(model_file("Q8_0", mixtral), late(Pinning::nothing), 16, host_backends());
}

// The late device computes with the CPU's kernels, so any share must give the very same bits.
TEST_CASE("every routed expert is computed once, whatever the CPU's share") {
  check_cache_sizes(model_file("Q4_K_M", qwen), late(), 16, host_backends(), 0.5);
  check_cache_sizes(model_file("mixed", scattered), late(), 16, host_backends(), 0.85);
  check_cache_sizes(model_file("Q8_0", mixtral), late(), 40, host_backends(), 1);
}

TEST_CASE("cuda: a mixture's logits are bit-identical for every size of cache") {
  if (!has_gpu()) return;
  check_cache_sizes(model_file("Q4_K_M", qwen, 2), cuda, 200, host_backends());
  check_cache_sizes(model_file("Q4_K_M", mixtral), cuda, 300, host_backends());
  check_cache_sizes(model_file("mixed", scattered), cuda, 40, host_backends());
}

TEST_CASE("long prompts look ahead and lend their scratch to the cache, and no bit changes") {
  check_long_prompts(late());
}

TEST_CASE("a batch's scratch holds experts, until a long prompt needs it") {
  const auto path = model_file("Q4_K_M", qwen);
  for (const std::uint32_t batch : {512, 2048}) {
    CAPTURE(batch);
    Options options = roomy(batch);
    options.context = 2048;
    // The plan has room for fewer experts than a token uses.
    Engine<> engine{path, with_caches(path, late(), options, 0.3, 2), {}, {}, late()()};
    REQUIRE(engine.placement().plan.ranges.front().rows < qwen.experts_used);
    const auto hit_rate = [&] {
      const ExpertTraffic before = engine.expert_traffic();
      engine.truncate(0, 0);
      engine.feed(std::vector{5});
      return (engine.expert_traffic() - before).hit_rate(Tier::vram);
    };
    hit_rate();
    CHECK(hit_rate() == 1);
    engine.feed(std::vector(batch / 8, 5));
    CHECK(hit_rate() == 1);
    engine.feed(std::vector(batch / 2 + 1, 5));
    CHECK(hit_rate() < 1);
    CHECK(hit_rate() == 1);
  }
}

TEST_CASE("cuda: long prompts look ahead and lend their scratch to the cache, and no bit changes") {
  if (has_gpu()) check_long_prompts(cuda);
}

TEST_CASE("a mixture's logits are bit-identical with its other matrices streamed too") {
  const auto path = model_file("Q4_K_M", granite, 2);
  check_streamed_matrices(path, cpu);
  check_streamed_matrices(path, late());
  check_streamed_matrices(path, late(), 0.5);
  // The CPU has a part of its shared expert too.
  check_streamed_matrices(model_file("Q8_0", convert::find_shape("tiny-qwen35moe").shape), late(), 0.5);
  check_streamed_matrices(model_file("Q8_0", qwen), late(Pinning::nothing));
}

TEST_CASE("cuda: a mixture's logits are bit-identical with its other matrices streamed too") {
  if (has_gpu()) check_streamed_matrices(model_file("Q4_K_M", granite, 2), cuda);
}

TEST_CASE("experts that keep being used move to the nearest cache") {
  const auto path = model_file("Q8_0", qwen);
  for (const auto& [device, share, ram] :
       {std::tuple{MakeDevice{cpu}, 0.0, 0.7}, {late(), 0.0, 0.3}, {late(), 0.6, 2.0}}) {
    Options options = roomy();
    options.cpu_share = share;
    Engine<> engine{path, with_caches(path, device, options, 0.4, ram), {}, {}, device()};
    const auto hit_rate = [&](Token token) {
      const ExpertTraffic before = engine.expert_traffic();
      engine.truncate(0, 0);
      engine.feed(std::vector{token});
      return (engine.expert_traffic() - before).hit_rate(engine.placement().nearest);
    };
    CHECK(hit_rate(5) < 0.8);
    for (int turn = 0; turn < 8; ++turn) hit_rate(5);
    // What is frequent outlasts what is merely recent.
    for (Token token = 10; token < 14; ++token) hit_rate(token);
    CHECK(hit_rate(5) == 1);
  }
}

TEST_CASE("a GPU's speed is measured with a mixture's other matrices, which are most of what a token reads") {
  const auto path = model_file("MXFP4_MOE", qwen);
  Options options = with_caches(path, late(), roomy(), 0.5, 2);
  options.speeds = {};
  options.remeasure = true;
  auto device = std::make_unique<LateDevice>(1);
  const LateDevice& observed = *device;
  const Engine<> engine{path, options, {}, {}, std::move(device)};
  CHECK(engine.placement().speeds.gpu != tier::typical_speeds.gpu);
  CHECK(observed.first_format() == "Q8_0");
}

TEST_CASE("a miss on disk reads only that expert's slices, and a layer's misses go together") {
  const auto path = model_file("Q8_0", qwen);
  Watched::Log log;
  auto engine = watched_engine<tier::Streaming>(path, roomy(), log);
  log = {};
  engine.feed(std::vector{5});
  constexpr std::size_t slice_bytes = 256 * 256 / 32 * 34;
  CHECK(log.reads.size() == 3 * 6 * 3);
  CHECK(log.most_in_flight == 6 * 3);
  for (const io::Read& read : log.reads) CHECK(read.into.size() <= detail::enclosing_bytes(slice_bytes));
  CHECK(engine.expert_traffic().found.disk == log.reads.size() * slice_bytes);
}

TEST_CASE("the next layer's experts are read early, and every read is counted") {
  const auto path = model_file("Q8_0", qwen);
  Watched::Log log;
  auto engine = watched_engine<tier::Adaptive>(path, with_caches(path, cpu, roomy(), 0, 0.5), log);
  log = {};
  for (const Token token : some_tokens(40)) {
    engine.feed(std::vector{token});
    REQUIRE(log.in_flight == 0);
  }
  constexpr std::size_t slice_bytes = 256 * 256 / 32 * 34;
  const auto slices =
      std::ranges::count_if(log.reads, [](const io::Read& read) { return read.into.size() >= slice_bytes; });
  const ExpertTraffic traffic = engine.expert_traffic();
  CHECK(log.most_in_flight > 6 * 3);
  CHECK(log.longest_lead > 3 * qwen.experts * slice_bytes);  // They start before this layer's have ended.
  CHECK(traffic.read_in_vain > 0);
  CHECK(traffic.found.disk + traffic.read_in_vain == slices * slice_bytes);
}

TEST_CASE("in decode, most reads from disk land in a few buffers") {
  convert::Shape shape = qwen;
  shape.layers = 12;
  const auto path = model_file("Q8_0", shape);
  Watched::Log log;
  auto engine = watched_engine<tier::Adaptive>(path, with_caches(path, cpu, roomy(), 0, 0.4), log);
  for (const std::uint32_t seed : {1, 2}) {  // The first fills the cache.
    log = {};
    for (const Token token : some_tokens(60, seed)) engine.feed(std::vector{token});
  }
  constexpr std::ptrdiff_t lately = 3 * 30;
  std::size_t reused = 0;
  for (auto read = log.reads.begin() + lately; read < log.reads.end(); ++read) {
    const auto lands_there = [&](const io::Read& earlier) { return earlier.into.data() == read->into.data(); };
    reused += std::any_of(read - lately, read, lands_there) ? 1 : 0;
  }
  CHECK(reused > log.reads.size() * 3 / 4);
}

TEST_CASE("after a read error, no cache holds an expert that never came") {
  const auto path = model_file("Q8_0", qwen);
  const FaultScope scope;
  for (const MakeDevice& device : {MakeDevice{cpu}, late()}) {
    Engine<quant::All, Restless> engine{path, with_caches(path, device, roomy(), 0.2, 0.3), {}, io::Pread{}, device()};
    const std::vector<float> expected = chunks(engine);
    faults().bad_from = std::filesystem::file_size(path) / 2;
    for (const std::size_t rows : {16, 4, 1}) {
      engine.truncate(0, 0);
      CHECK_CONTAINS(error_of<IoError>([&] { engine.feed(some_tokens(rows, 16)); }), path.string() + ": cannot read");
    }
    faults().bad_from = Faults::none;
    CHECK(same_bits(chunks(engine), expected));
  }
}

TEST_CASE("the caches fill the budget to within an expert, and loading reports one run of progress") {
  const auto path = model_file("Q4_K_M", qwen);
  auto device = std::make_unique<LateDevice>(1);
  const LateDevice& observed = *device;
  Options options = with_caches(path, late(), roomy(), 0.5, 2);
  std::vector<std::pair<std::uint64_t, std::uint64_t>> reports;
  options.on_progress = [&](auto done, auto total) { reports.emplace_back(done, total); };
  const Engine<> engine{path, options, {}, {}, std::move(device)};
  CHECK(observed.allocated() <= options.vram);
  CHECK(observed.allocated() + kib(160) > options.vram);
  CHECK(std::ranges::is_sorted(reports));
  CHECK(reports.front().second == reports.back().first);
}

TEST_CASE("a mixture drafts and is drafted for, but not by itself") {
  const auto path = model_file("Q8_0", mixtral);
  const GenerateOptions greedy{.max_tokens = 24, .sampling = {.temperature = 0}, .ignore_end = true};
  Options options = roomy(64);
  const Generation plain = Engine<>{path, options}.generate("abc", greedy);
  CHECK(plain.decode_experts.hit_rate(Tier::ram) == 1);
  options.speculation = {.draft_model = path, .nodes = 8};
  const Generation drafted = Engine<>{path, options, tier::Streaming{}}.generate("abc", greedy);
  CHECK(drafted.tokens == plain.tokens);
  CHECK(drafted.accepted > 0);
  options.speculation = {.self = true};
  CHECK_CONTAINS(error_of<UsageError>([&] { Engine<>{path, options}; }), "cannot draft for itself");
}
