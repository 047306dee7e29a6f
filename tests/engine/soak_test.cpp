// Thousands of passes under shifting budgets: the same logits throughout, and flat memory.
#include <malloc.h>

#include <random>

#include "ntx/core/host_limits.hpp"
#include "setups.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

struct Memory {
  static Memory now() {
    ::malloc_trim(0);
    const auto descriptors = std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {});
    return {static_cast<std::int64_t>(detail::make_cuda_device()->info().free_memory),
            static_cast<std::int64_t>(detail::read_number("/proc/self/status", "VmRSS:").value_or(0) * 1024),
            descriptors};
  }

  std::int64_t free_vram;
  std::int64_t ram;
  std::int64_t descriptors;
};

}  // namespace

// Not named cuda*, since a test beside it would change the free VRAM.
TEST_CASE("whole GPU: a soak under shifting budgets keeps the logits and the memory") {
  if (!has_gpu()) return;
  constexpr int engines = 40;
  constexpr int workloads = 15;
  constexpr std::int64_t most_growth = mib(8);
  constexpr int passes = engines * workloads * 7;
  const char* const given = std::getenv("NTX_TEST_SOAK_MODEL");
  const std::filesystem::path path =
      given != nullptr ? given : model_file("Q4_K_M", {.layers = 8, .width = 1024, .ffn = 2048});
  const MakeDevice gpu = cuda;
  const auto size = static_cast<double>(std::filesystem::file_size(path));
  const BudgetError least = least_budgets(path, gpu);
  const std::vector<MakeBackend> backends = host_backends();
  const std::vector<float> expected = [&] {
    Engine<> resident = load(path, gpu, {}, {}, {}, tier::Resident{});
    return workload(resident);
  }();

  std::mt19937 random{1};
  std::uniform_real_distribution<double> share{0.1, 1.2};
  std::vector<Memory> between_engines;
  std::int64_t growth_in_an_engine = 0;
  int with_disk = 0;
  for (int round = 0; round < engines; ++round) {
    {
      Engine<> engine = load(path, gpu, least.vram_needed + share(random) * size,
                             least.ram_needed + share(random) * size * 0.7, backends[round % backends.size()]());
      with_disk += engine.placement().pass_bytes.disk > 0 ? 1 : 0;
      REQUIRE(same_bits(workload(engine), expected));
      const Memory first = Memory::now();
      for (int repeat = 1; repeat < workloads; ++repeat) REQUIRE(same_bits(workload(engine), expected));
      const Memory last = Memory::now();
      CHECK(last.free_vram >= first.free_vram);
      growth_in_an_engine = std::max(growth_in_an_engine, last.ram - first.ram);
    }
    between_engines.push_back(Memory::now());
  }
  // By then each backend has run twice, and the driver has set itself up.
  const Memory& early = between_engines[2 * backends.size()];
  const Memory& end = between_engines.back();
  MESSAGE(passes, " passes in ", engines, " engines, ", with_disk, " with a disk tier. VRAM grew by ",
          early.free_vram - end.free_vram, " bytes, RAM by ", end.ram - early.ram, ", and within an engine by at most ",
          growth_in_an_engine);
  CHECK(with_disk > 0);
  CHECK(end.free_vram >= early.free_vram);
  CHECK(end.ram - early.ram < most_growth);
  CHECK(growth_in_an_engine < most_growth);
  CHECK(end.descriptors == early.descriptors);
}

// Not named cuda*, since the size of the stacks is the whole process's.
TEST_CASE("whole GPU: the plan has the VRAM that smaller stacks free, and a prompt and a token leave it free") {
  if (!has_gpu()) return;
  const auto usual = cuda();
  const auto small = detail::make_cuda_device(0, true);
  const std::uint64_t planned = usual->info().context_bytes - small->info().context_bytes;
  CHECK(planned > 0);
  CHECK(small->info().free_memory + mib(4) >= usual->info().free_memory + planned);
  for (const char* type : {"Q4_K_M", "IQ3_S", "F16"}) {
    Engine<> engine{model_file(type), {.context = 1024, .device = DeviceChoice::cuda, .shrink_cuda_stacks = true}};
    engine.feed(some_tokens(600));
    engine.feed(some_tokens(1));
  }
  CHECK(cuda()->info().context_bytes == small->info().context_bytes);
}
