// The CPU at the device's side.
#include "harness.hpp"
#include "late_device.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

Options sharing(std::optional<double> share) {
  return {.context = 64, .batch = 8, .threads = 3, .cpu_share = share, .speeds = given_speeds};
}

/// Budgets that leave a part of the model in each tier.
Options overflowing(const std::filesystem::path& path, Options options, std::unique_ptr<detail::Device> device) {
  const Engine<> engine{path, options, {}, {}, std::move(device)};
  const Placement& fits = engine.placement();
  const std::uint64_t weights = fits.pass_bytes.total();
  options.vram = fits.vram.total() - weights * 4 / 10;
  options.ram = fits.ram.total() - fits.ram.weights - fits.ram.ring + weights / 2;
  return options;
}

std::unique_ptr<detail::Device> late(Pinning pinning = Pinning::everything) {
  return std::make_unique<LateDevice>(1, pinning);
}

const convert::Shape biased{.layers = 3, .attention_biases = true, .ffn_biases = true};

}  // namespace

// The late device computes with the CPU's kernels, so any share must give the very same bits.
TEST_CASE("every row is multiplied once, whatever the CPU's share") {
  const convert::Shape wide_residual{.width = 1024, .ffn = 256, .kv_heads = 1, .head_size = 64};
  for (const auto& path :
       {model_file("mixed", biased), model_file("Q4_K_M", {.tied = true}), model_file("Q8_0", wide_residual)}) {
    Engine<> resident{path, sharing(0), {}, {}, late()};
    const std::vector<float> expected = workload(resident);
    for (const double share : {0.01, 0.37, 1.0}) {
      CAPTURE(share);
      Engine<> engine{path, overflowing(path, sharing(share), late()), {}, {}, late()};
      const tier::Bytes& bytes = engine.placement().pass_bytes;
      REQUIRE(std::min({bytes.vram, bytes.ram, bytes.disk}) > 0);
      CHECK(engine.placement().cpu_share(8) == share);
      CHECK(same_bits(workload(engine), expected));
      Engine<> mapped{path, sharing(share), tier::Streaming{}, io::Mmap{}, late()};
      CHECK(same_bits(workload(mapped), expected));
    }
  }
}

TEST_CASE("the automatic share changes with the batch, between passes") {
  const auto path = model_file("mixed", biased);
  Engine<> resident{path, sharing(0), {}, {}, late()};
  Options options = overflowing(path, sharing({}), late());
  options.speeds = {.gpu = 1e12, .link = 1e6, .host = 3e6, .disk = 1e6, .host_row = 1e6};
  Engine<> engine{path, options, {}, {}, late()};
  CHECK(engine.placement().cpu_share(1) > engine.placement().cpu_share(8));
  CHECK(engine.placement().cpu_share(8) > 0);
  CHECK(engine.placement().cpu_share(33) == 0);
  for (int round = 0; round < 2; ++round) CHECK(same_bits(workload(engine), workload(resident)));
}

TEST_CASE("without pinned memory, auto does without the CPU and a fixed share fails") {
  const auto path = model_file("Q8_0");
  Options options = overflowing(path, sharing({}), late());
  options.speeds.link = 1e6;
  std::string notes;
  options.on_note = [&](std::string_view note) { notes += note; };
  CHECK(Engine<>{path, options, {}, {}, late(Pinning::nothing)}.placement().cpu_share(1) == 0);
  CHECK_CONTAINS(notes, "the CPU cannot share the work");
  CHECK_CONTAINS(notes, "cannot pin the staging ring");
  options.cpu_share = 0.5;
  CHECK_CONTAINS(error_of<DeviceError>([&] { Engine<>{path, options, {}, {}, late(Pinning::nothing)}; }),
                 "cannot share");
}

TEST_CASE("cuda: logits with a CPU share match a float64 reference, and repeat") {
  if (!has_gpu()) return;
  for (const auto& [type, tolerance] : {std::pair{"F16", 0.004}, {"mixed", 0.04}}) {
    const auto path = model_file(type, biased);
    const std::vector<float> expected = reference_logits(path, some_tokens(16));
    for (const double share : {0.37, 1.0}) {
      Engine<> engine{path, overflowing(path, sharing(share), nullptr)};
      REQUIRE(engine.placement().cpu_share(1) == share);
      for (const std::size_t batch : {1, 8}) {
        INFO(type, ", share ", share, ", batch ", batch);
        engine.truncate(0, 0);
        const std::vector<float> logits = all_logits(engine, some_tokens(16), batch);
        CHECK(relative_error(logits, expected) < tolerance);
        engine.truncate(0, 0);
        CHECK(same_bits(all_logits(engine, some_tokens(16), batch), logits));
      }
    }
  }
}
