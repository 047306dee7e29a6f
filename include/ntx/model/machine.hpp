// The speeds of this machine for one model: given, remembered, or measured now.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "ntx/blocks/description.hpp"
#include "ntx/device/cpu/threads.hpp"
#include "ntx/device/pinning.hpp"
#include "ntx/io/drive.hpp"
#include "ntx/model/options.hpp"
#include "ntx/model/speed_cache.hpp"
#include "ntx/weights/disk_probe.hpp"
#include "ntx/weights/probe.hpp"

namespace ntx::detail {

/// Tells apart the machines that share a home folder. Not the host name, which a container changes at every start.
inline std::string processor_name() {
  std::ifstream cpus{"/proc/cpuinfo"};
  for (std::string line; std::getline(cpus, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 1);
  }
  return {};
}

class SpeedFinder {
 public:
  SpeedFinder(const Description& model, const gguf::Header& header, const Options& options)
      : model_{model}, header_{header}, options_{options} {}

  /// The probe's buffers fit in `vram` and `ram`. They are part of the key, since a small one may lie in a cache.
  tier::Speeds channels(Device* gpu, Device& cpu, std::uint64_t vram, std::uint64_t ram) const {
    // Most of what a GPU reads for a mixture's token is not experts, whose format may be far slower.
    const ProbedMatrix for_cpu = offloaded_matrix();
    const ProbedMatrix for_gpu = gpu != nullptr ? commonest_matrix() : for_cpu;
    const auto fit = [](std::uint64_t room, std::uint64_t most, const ProbedMatrix& matrix) {
      return std::max(std::bit_floor(std::min(room / 4 * 3, most)), std::bit_ceil(matrix.row_bytes()));
    };
    const ChannelProbe probe{for_cpu, for_gpu, gpu != nullptr ? fit(vram, gib(1), for_gpu) : 0,
                             fit(ram, gib(2), for_cpu),
                             options_.threads > 0 ? options_.threads : default_threads().batch};
    const std::string key =
        concat(gpu != nullptr ? gpu->info().name : "no GPU", "; ", cpu.info().name, "; ", for_cpu.name(),
               for_gpu == for_cpu ? "" : " and " + for_gpu.name(), "; ", probe.vram, " and ", probe.ram, " bytes");
    return remembered(key, [&] { return probe.measure(gpu, cpu); });
  }

  /// For Speeds::pinnable, from a trial with up to `ram` bytes.
  double pinnable(Device& gpu, std::uint64_t ram) const {
    const std::uint64_t model = round_up(header_.file_bytes(), gib(1));
    const MeasurementCache cache{cache_folder("speeds"), "ntx pinning 1"};
    // WSL2's limit follows its RAM.
    const std::string key = concat(gpu.info().name, "; ", gpu.info().software, "; ", model, " bytes in ",
                                   ::sysconf(_SC_PHYS_PAGES), " pages");
    const std::uint64_t bytes = round_down(std::min(model, ram), page_bytes);
    // The limit, and the trial's size. One that found no limit says nothing of a much larger size.
    const auto known = options_.remeasure ? std::nullopt : cache.load(key, 2);
    if (known && (known->front() > 0 || (known->front() == 0 && known->back() >= 0.9 * static_cast<double>(bytes))))
      return known->front();
    const Pages trial{bytes};
    const std::size_t pinned = most_pinnable(gpu, trial.span());
    const double limit = pinned == trial.size() ? 0 : static_cast<double>(std::max(pinned, page_bytes));
    keep("limit on pinned RAM", [&] { cache.store(key, std::array{limit, static_cast<double>(bytes)}); });
    return limit;
  }

  /// Those that were asked for, or else the default, of which decode gets as many as RAM's bandwidth can feed.
  ThreadCounts threads() const {
    if (options_.threads > 0) return {options_.threads, options_.threads};
    const ThreadCounts most = default_threads();
    // Far more than a cache holds. A smaller model or budget is not measured.
    constexpr std::uint64_t bytes = mib(512);
    const std::uint64_t room = std::min({header_.file_bytes(), options_.ram.value_or(2 * bytes), available_ram()});
    if (most.decode <= ThreadCounts::few || room < 2 * bytes || options_.speeds.host > 0) return most;

    const ProbedMatrix matrix = offloaded_matrix();
    const MeasurementCache cache{cache_folder("speeds"), "ntx threads 1"};
    const std::string key =
        concat(processor_name(), "; ", make_cpu_device(1)->info().name, " to ", most.decode, "; ", matrix.name());
    const auto known = options_.remeasure ? std::nullopt : cache.load(key, 1);
    if (known && known->front() >= 1 && known->front() <= most.decode)
      return {most.batch, static_cast<unsigned>(known->front())};
    const unsigned decode = measure_decode_threads(*matrix.format, matrix.width, bytes, most.decode);
    keep("number of threads", [&] { cache.store(key, std::array{static_cast<double>(decode)}); });
    return {most.batch, decode};
  }

  /// That of the drive with the largest file.
  double disk(std::uint64_t ram, AnyBackend& backend) const {
    const auto largest = std::ranges::max_element(header_.file_sizes);
    const Extent whole{static_cast<io::FileId>(largest - header_.file_sizes.begin()), 0, *largest};
    const std::filesystem::path& path = header_.files[whole.file];
    struct stat status{};
    if (backend.reads_paths() && ::stat(path.c_str(), &status) != 0)
      throw IoError{concat(path.string(), ": ", errno_text(errno))};
    const DiskProbe probe{.readers = 32, .ram = ram, .most_seconds = 0.7};
    const std::string key =
        concat("drive ", backend.reads_paths() ? concat(status.st_dev) : drive_of(backend, whole.file, path), "; ",
               std::bit_floor(std::min(whole.bytes, gib(4))), " bytes in pieces of ", probe.piece_bytes());
    // From all over the file, like the disk tier itself. A stride prime to the count visits each stretch once.
    constexpr std::uint64_t stretches = 1024;
    const std::uint64_t stretch = ceil_div(whole.bytes, stretches);
    std::vector<Extent> samples;
    for (std::uint64_t index = 0; index < stretches; ++index) {
      const std::uint64_t start = index * 633 % stretches * stretch;
      if (start < whole.bytes)
        samples.push_back({whole.file, start, std::min({stretch, whole.bytes - start, mib(16)})});
    }
    const auto measure = [&] {
      return backend.reads_paths() ? probe.measure(header_.files, samples) : probe.measure_through(backend, samples);
    };
    return remembered(key, [&] { return tier::Speeds{.disk = measure()}; }).disk;
  }

 private:
  ProbedMatrix offloaded_matrix() const {
    const ExpertSet& experts = model_.experts;
    if (experts.all.empty()) return commonest_matrix();
    return {experts.of_layer(experts.shape.layers - 1).front()[0].format, experts.shape.width};
  }

  /// The first of the format that has the most bytes. Experts do not count.
  ProbedMatrix commonest_matrix() const {
    const auto used = std::span{model_.matrices}.first(model_.used_matrices());
    std::map<const FormatKernels*, std::uint64_t> bytes;
    for (const Weight& matrix : used) bytes[matrix.format] += matrix.tensor.bytes();
    const Weight& first =
        *std::ranges::max_element(used, {}, [&](const Weight& matrix) { return bytes[matrix.format]; });
    return {first.format, static_cast<std::uint32_t>(first.tensor.columns())};
  }

  tier::Speeds remembered(const std::string& subject, const std::function<tier::Speeds()>& measure) const {
    const std::string key = processor_name() + "; " + subject;
    if (const auto known = options_.remeasure ? std::nullopt : cache_.load(key)) return *known;
    const tier::Speeds speeds = measure();
    keep("speeds, so the CPU's share may vary between runs", [&] { cache_.store(key, speeds); });
    return speeds;
  }

  /// A measurement that cannot be stored still serves this run.
  void keep(std::string_view what, const std::function<void()>& store) const {
    try {
      store();
    } catch (const IoError& error) {
      options_.on_note(concat("cannot keep the measured ", what, ": ", error.what()));
    }
  }

  const Description& model_;
  const gguf::Header& header_;
  const Options& options_;
  SpeedCache cache_;
};

}  // namespace ntx::detail
