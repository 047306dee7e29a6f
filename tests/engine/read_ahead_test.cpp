// An exchange fills the disk's pauses with guesses.
#include <fstream>
#include <random>
#include <set>

#include "mixtures.hpp"
#include "ntx/weights/experts/staged_expert.hpp"
#include "watched.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

constexpr std::size_t slice_bytes = 256 * 256 / 32 * 34;
constexpr double slow_disk = 1e8;
constexpr double middle_disk = 4e8;
constexpr double endless_disk = 1e14;

convert::Shape deep() {
  convert::Shape shape = qwen;
  shape.layers = 6;
  return shape;
}

template <class Policy>
void check_read_ahead(const MakeDevice& device, double vram, double disk_speed, std::size_t rows) {
  INFO(vram, " in VRAM, ", disk_speed, " bytes a second, ", rows, " rows");
  const auto path = model_file("Q8_0", deep());
  const std::vector<Token> tokens = some_tokens(60);
  Engine<> resident{path, roomy(), tier::Resident{}, {}, device()};
  Options options = roomy();
  options.speeds.disk = disk_speed;
  Watched::Log log;
  auto engine = watched_engine<Policy>(path, with_caches(path, device, options, vram, 0.4), log, device());
  log = {};
  CHECK(same_bits(all_logits(engine, tokens, rows), all_logits(resident, tokens, rows)));
  CHECK(log.in_flight == 0);

  const auto is_embedding = [&](const io::Read& read) { return read.offset < engine.on_disk().front().offset; };
  std::erase_if(log.reads, is_embedding);
  std::uint64_t bytes = 0;
  for (const io::Read& read : log.reads) bytes += read.into.size();
  const ExpertTraffic traffic = engine.expert_traffic();
  const std::uint64_t counted = traffic.found.disk + traffic.read_in_vain;
  CHECK(bytes >= counted);
  CHECK(bytes <= counted + log.reads.size() * engine.io_alignment());
  // The first pause is assumed and not timed, and ends within a slice on the middle disk.
  const auto is_part = [](const io::Read& read) { return read.into.size() < slice_bytes; };
  if (disk_speed > slow_disk) CHECK(std::ranges::any_of(log.reads, is_part) == (disk_speed == middle_disk));
  if (disk_speed != endless_disk) return;
  CHECK(traffic.read_in_vain > 0);
  if (rows == 1) CHECK(log.longest_lead > 2 * 3 * qwen.experts * slice_bytes);  // Beyond the next layer.
}

/// How much is read ahead depends on the clock, except that the last disk has time for everything.
void check_read_ahead(const MakeDevice& device) {
  for (const double speed : {slow_disk, middle_disk, endless_disk}) {
    for (const std::size_t rows : {1, 2}) check_read_ahead<tier::Adaptive>(device, 0.45, speed, rows);
    check_read_ahead<Restless>(device, 0.05, speed, 1);  // VRAM has too few slots, so misses get theirs in RAM.
  }
}

}  // namespace

TEST_CASE("reading ahead changes no bit, and every read is counted") { check_read_ahead(late()); }

TEST_CASE("cuda: reading ahead changes no bit, and every read is counted") {
  if (has_gpu()) check_read_ahead(cuda);
}

TEST_CASE("an expert that is read bit by bit is whole, and no page of it is read twice") {
  const auto path = model_file("Q8_0", qwen);
  std::ifstream stream{path, std::ios::binary};
  const std::vector<char> file{std::istreambuf_iterator{stream}, {}};
  Watched::Log log;
  Watched watched;
  watched.log = &log;
  detail::BackendAdapter<Watched> backend{std::move(watched)};
  backend.open(path);
  detail::Reader io{backend};
  std::mt19937 random{1};
  for (int round = 0; round < 200; ++round) {
    CAPTURE(round);
    detail::ExpertSet experts{{}, {{}}};
    detail::Expert& expert = experts.all.front();
    for (std::size_t i = 0; i < expert.size(); ++i)
      expert[i].extent = {0, i * mib(1) + random() % 9000, 1 + random() % 50000};
    const detail::Pages slot{detail::slot_size(expert).ram};
    detail::StagedExpert staged{experts, slot.data(), io, false};
    staged.assign(0);
    log = {};
    for (int part = 0; part < round % 5; ++part) {
      const std::uint64_t left = detail::file_bytes(expert) - staged.started_bytes();
      const std::uint64_t wanted = random() % 60000;
      const std::uint64_t started = staged.read_more(wanted);
      CHECK(started >= std::min(wanted, left));
      CHECK(started < wanted + util::page_bytes);
    }
    staged.read_rest(nullptr);
    staged.finish(nullptr);

    const detail::SliceAddresses slices = detail::slices_in_ram(expert, staged.place());
    for (std::size_t i = 0; i < expert.size(); ++i)
      CHECK(std::memcmp(slices[i], &file.at(expert[i].extent.offset), expert[i].extent.bytes) == 0);
    std::set<std::uint64_t> pages;
    for (const io::Read& read : log.reads) {
      const std::uint64_t end = util::ceil_div(read.offset + read.into.size(), util::page_bytes);
      for (std::uint64_t page = read.offset / util::page_bytes; page < end; ++page) CHECK(pages.insert(page).second);
    }
  }
}
