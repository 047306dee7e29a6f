// A driver that pins only a part of RAM, as WSL2's does.
#include "ntx/device/pinning.hpp"

#include "harness.hpp"
#include "late_device.hpp"
#include "ntx/weights/chunks.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

Options sharing(std::optional<double> share) {
  return {.context = 64, .batch = 8, .threads = 3, .cpu_share = share, .speeds = given_speeds};
}

}  // namespace

TEST_CASE("with a limit on pinning, every matrix has pinned rows and the CPU gets the others") {
  const auto path = model_file("Q8_0", {.width = 512, .ffn = 1024, .kv_heads = 4, .head_size = 128});
  Engine<> resident{path, sharing(0), {}, {}, std::make_unique<LateDevice>(1)};
  const std::vector<float> expected = workload(resident);
  for (const std::optional<double> share : {std::optional<double>{}, {0.0}, {0.2}, {0.9}}) {
    Options options = sharing(share);
    options.speeds = {.gpu = 1e12, .link = 1e6, .host = 1e6, .disk = 1e6, .host_row = 1e6};
    auto unlimited = std::make_unique<LateDevice>(1);
    const LateDevice& first = *unlimited;
    const Engine<> whole{path, options, tier::Streaming{}, {}, std::move(unlimited)};
    const std::uint64_t weights = whole.placement().bytes.ram;

    auto limited = std::make_unique<LateDevice>(2);
    limited->limit_pinning(first.pinned_bytes() - weights * 6 / 10);
    std::string notes;
    options.on_note = [&](std::string_view note) { notes += note; };
    Engine<> engine{path, options, tier::Streaming{}, {}, std::move(limited)};
    CHECK_CONTAINS(notes, "can pin only");
    CHECK(same_bits(workload(engine), expected));

    std::map<detail::MatrixId, std::array<double, 2>> rows;  // Pinned, and not.
    for (const detail::Segment& segment : engine.segments())
      rows[segment.matrix].at(segment.path == detail::Path::pinned ? 0 : 1) += segment.rows;
    for (const auto& [matrix, own] : rows) CHECK(own[0] / (own[0] + own[1]) == doctest::Approx(0.36).epsilon(0.04));
    std::array<std::byte, 1 << 16> ring{};
    const detail::WorkSplit split{engine.segments(), 0.7, {ring, io::Memory::host, ring}};
    CHECK(std::ranges::count(split.chunks, detail::Path::pinned, &detail::Segment::path) == std::ssize(split.chunks));
  }
}

TEST_CASE("a plan gives the CPU what cannot be pinned, unless the batch is too much for it") {
  const std::vector<tier::Tensor> tensors(100, {.rows = 1000, .row_bytes = 200'000});
  const tier::Budget budget{0, gib(100), tier::Tier::vram};
  tier::Speeds speeds = tier::complete({.gpu = 900e9, .link = 24e9, .host = 40e9}, tier::typical_speeds);
  const auto plan = [&] { return tier::Adaptive::plan(tensors, budget, speeds); };
  const auto seconds = [&] {
    return tier::PassCost{plan(), tensors, budget.nearest, speeds}.time(plan().cpu_shares[0]).seconds;
  };
  const double unlimited = seconds();
  speeds.pinnable = 16e9;
  CHECK(seconds() == doctest::Approx(unlimited));
  speeds.pinnable = 1e9;
  CHECK(plan().cpu_shares[0] == doctest::Approx(0.95).epsilon(0.006));
  CHECK(seconds() == doctest::Approx(19e9 / 40e9).epsilon(0.04));
  CHECK(plan().cpu_shares.back() < 0.5);
}

TEST_CASE("experts that can be pinned only in part give the same logits") {
  const auto path = model_file("Q8_0", {.architecture = "qwen3moe", .experts = 16, .experts_used = 2});
  Engine<> resident{path, sharing(0), {}, {}, std::make_unique<LateDevice>(1)};
  Options options = sharing(0.5);
  const std::uint64_t experts = resident.placement().bytes.vram / 2;
  options.vram = resident.placement().vram.total() - resident.placement().vram.weights / 2;
  auto unlimited = std::make_unique<LateDevice>(1);
  const LateDevice& first = *unlimited;
  const Engine<> whole{path, options, {}, {}, std::move(unlimited)};
  auto limited = std::make_unique<LateDevice>(2);
  const LateDevice& second = *limited;
  limited->limit_pinning(first.pinned_bytes() - experts / 2);
  Engine<> engine{path, options, {}, {}, std::move(limited)};
  CHECK(second.pinned_bytes() > first.pinned_bytes() - experts * 3 / 4);
  CHECK(same_bits(workload(engine), workload(resident)));
  CHECK(second.exchanges() == 0);
}

TEST_CASE("the most that can be pinned is found in pieces, and none stays pinned") {
  const util::Pages memory{mib(16)};
  for (const std::size_t limit : {std::size_t{0}, mib(1), mib(5) + 12345, mib(16)}) {
    LateDevice device{1};
    device.limit_pinning(limit);
    const std::size_t found = detail::most_pinnable(device, memory.span());
    CHECK(found <= limit);
    CHECK(found + mib(16) / 80 >= limit);
    CHECK(device.pinned_bytes() == 0);
  }
}

TEST_CASE("a plan knows the limit of a driver that is known to have one") {
  const auto path = model_file("Q8_0", {.width = 512, .ffn = 1024, .kv_heads = 4, .head_size = 128});
  Options options{.ram = mib(700), .context = 64, .batch = 8, .threads = 2, .remeasure = true};
  const Placement fits = Engine<>{path, options, {}, {}, std::make_unique<LateDevice>(1)}.placement();
  options.vram = fits.vram.total() - fits.pass_bytes.total() / 2;
  const auto pinnable = [&](std::size_t limit) {
    auto device = std::make_unique<LateDevice>(1);
    device->limit_pinning(limit, true);
    return Engine<>{path, options, {}, {}, std::move(device)}.placement().speeds.pinnable;
  };
  const double found = pinnable(mib(200));
  CHECK(found > mib(140));
  CHECK(found < mib(200));
  CHECK(pinnable(SIZE_MAX) == 0);
  // A trial within a small budget finds no limit, which a larger budget must not take for granted.
  options.ram = mib(150);
  CHECK(pinnable(mib(200)) == 0);
  options.ram = mib(700);
  options.remeasure = false;
  CHECK(pinnable(mib(200)) == doctest::Approx(found).epsilon(0.1));
}
