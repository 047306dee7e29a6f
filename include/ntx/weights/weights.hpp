// A model's weights wherever they lie: the one owner of the reads, the rings and the CPU's share of the work.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "ntx/plan/placement.hpp"
#include "ntx/tier/routers.hpp"
#include "ntx/weights/experts/mixture.hpp"
#include "ntx/weights/matrices.hpp"

namespace ntx::detail {

/// What Weights loads from, and with. All but the partner must outlive it.
struct WeightSources {
  AnyBackend& backend;
  Device& device;
  std::unique_ptr<CpuPartner> partner;  ///< Null if the CPU has no share.
  AnyCacheRule cache_rule = AnyCacheRule::of(tier::RecentAndFrequent{});
  LoadReport report;
  bool only_loads = false;  ///< Nothing streams, so the backend can serve another's passes.
};

struct PassTerms {
  bool resident_only = false;  ///< It leaves the stream where it is.
  bool every_layer = true;
  bool pauses = false;  ///< The host looks at the rows between layers.
};

/// Matrices stream in a cycle, ahead of their use, and experts on demand. Each has a part of the rings to itself.
class Weights {
 public:
  /// Passes multiply by the first `used` of `matrices`. `memories` are what the experts work in.
  Weights(std::span<const Weight> matrices, MatrixId used, const ExpertSet& experts, const Placement& placement,
          std::vector<MixtureMemory> memories, WeightSources sources)
      : placement_{placement},
        typical_misses_{typical_misses(experts.shape)},
        reader_{sources.backend},
        partner_{std::move(sources.partner)},
        staging_{sources.device, placement.layout.matrix_rings.staging + placement.layout.expert_rings.staging} {
    const WeightLayout& layout = placement.layout;
    Device& device = sources.device;
    const LoadReport& report = sources.report;
    matrix_store_ = std::make_unique<MatrixStore>(matrices, layout.matrices.ranges, reader_, device, staging_.span(),
                                                  report.part(0, ExpertStore::bytes_to_load(experts, layout.experts)));
    if (!experts.all.empty()) {
      expert_store_ = std::make_unique<ExpertStore>(experts, layout.experts, reader_, device, staging_.span(),
                                                    report.part(matrix_store_->loaded_bytes(), 0));
    }

    const std::span<std::byte> device_rings = allocate_rings(device);
    const auto streams_by = [&](Path path) {
      return std::ranges::any_of(segments(), [&](const Segment& one) { return one.matrix < used && one.path == path; });
    };
    const Rings rings = matrix_rings(device_rings.first(layout.matrix_rings.device), streams_by(Path::direct));
    matrices_ = std::make_unique<Matrices>(matrices, used, *matrix_store_, rings, reader_, device, partner_.get());
    if (expert_store_) {
      const ExpertRings rest{staging_.span().subspan(layout.matrix_rings.staging),
                             device_rings.subspan(layout.matrix_rings.device), staging_.reachable()};
      mixture_ = std::make_unique<Mixture>(experts, *expert_store_, sources.cache_rule, rest, std::move(memories),
                                           reader_, device, partner_.get());
    }
    if (!staging_.pinned() && streams_by(Path::staged))
      report.note("cannot pin the staging ring, so copies to the GPU are slower");
    if (sources.only_loads) return;
    // Last, since only the destructor undoes it.
    registered_ = rings.staging_memory == io::Memory::device ? rings.staging : staging_.span();
    sources.backend.register_buffer(registered_, rings.staging_memory);
  }
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;
  ~Weights() {
    mixture_.reset();
    matrices_.reset();
    if (!registered_.empty()) reader_.backend().unregister_buffer(registered_);
  }

  Matrices& matrices() { return *matrices_; }
  Reader& reader() { return reader_; }
  /// Only if the model has some.
  Mixture& experts() { return *mixture_; }
  std::span<const Segment> segments() const { return matrix_store_->segments(); }
  ExpertTraffic expert_traffic() const { return mixture_ ? mixture_->traffic() : ExpertTraffic{}; }

  void start_pass(std::uint32_t rows, const PassTerms& terms) {
    const double cpu_share = placement_.cpu_share(rows);
    if (!terms.resident_only) matrices_->start(share_of_matrices(cpu_share, rows));
    if (mixture_)
      mixture_->start_pass({rows, cpu_share, terms.every_layer, matrices_->all_resident() && !terms.pauses,
                            placement_.speeds.disk, bytes_worth_overlap(cpu_share), typical_misses_});
  }
  /// What the pass under way is best cut into, or zeros.
  MicroBatchRows micro_batches() { return mixture_ ? mixture_->micro_batches() : MicroBatchRows{}; }
  /// Follows a pass that the device has finished. Throws Stalled if it is to be run again.
  void end_pass() {
    if (mixture_) mixture_->end_pass();
  }
  /// Must follow a pass that failed.
  void abandon_pass() {
    if (mixture_) mixture_->abandon_pass();
    matrices_->reset();
  }
  /// Whether the pass under way gives the device the same work as every other of its shape.
  bool can_record() const { return matrices_->all_resident() && (!mixture_ || mixture_->is_led_by_device()); }
  /// As Device::record(), for a whole pass.
  std::function<void()> record(Device& device, std::function<void()> work) {
    if (!mixture_) return device.record(std::move(work));
    const auto stop = [](Mixture* mixture) { mixture->set_recording(false); };
    const std::unique_ptr<Mixture, decltype(stop)> recording{mixture_.get()};
    recording->set_recording(true);
    return [replay = device.record(std::move(work)), &mixture = *mixture_] {
      replay();
      mixture.serve_recorded_pass();
    };
  }

 private:
  /// Staging a weight costs the CPU more than multiplying one row by it. So it gets all that could not be pinned, also
  /// if the plan did not know of that limit, or nearly gave it as much.
  double share_of_matrices(double planned, std::uint32_t rows) const {
    constexpr double nearly = 0.05;
    const double unpinned = matrix_store_->unpinned_part();
    const bool takes_unpinned =
        planned > 0 && !placement_.fixed_cpu_share && (rows == 1 || planned > unpinned - nearly);
    return takes_unpinned ? std::max(planned, unpinned) : planned;
  }

  /// Two micro-batches give the device twice the launches, and it reads the other matrices twice. That pays only if
  /// each one's misses hide all of the other's work, since a whole pass hides some of its own by prefetching.
  double bytes_worth_overlap(double cpu_share) const {
    const tier::Speeds speeds = tier::complete(placement_.speeds, tier::typical_speeds);
    const double once = placement_.launches * tier::PassCost::launch_seconds +
                        static_cast<double>(placement_.resident_bytes) / speeds.gpu;
    return once / std::max(cpu_share / speeds.host_shared, (1 - cpu_share) / speeds.link_shared);
  }

  /// Of a row in a layer.
  double typical_misses(const ExpertShape& shape) const {
    if (shape.experts == 0) return 0;
    const double used = static_cast<double>(shape.used) / shape.experts;
    return shape.used * (1 - tier::hit_rate(placement_.pass_bytes, tier::Tier::vram, used, tier::Routers::typical));
  }

  /// Aligned to a page, for a backend that reads into them.
  std::span<std::byte> allocate_rings(Device& device) {
    const std::uint64_t bytes = placement_.layout.matrix_rings.device + placement_.layout.expert_rings.device;
    if (bytes == 0) return {};
    device_rings_ = device.allocate(bytes + page_bytes);
    const auto address = reinterpret_cast<std::uintptr_t>(device_rings_.get());
    return {device_rings_.get() + (round_up(address, page_bytes) - address), bytes};
  }

  /// A backend that reads into the device's memory gets half of the device's ring as the staging ring.
  Rings matrix_rings(std::span<std::byte> on_device, bool direct) const {
    if (on_device.empty() || !direct)
      return {staging_.span().first(placement_.layout.matrix_rings.staging), io::Memory::host, on_device};
    const std::size_t half = round_down(on_device.size() / 2, page_bytes);
    return {on_device.first(half), io::Memory::device, on_device.subspan(half)};
  }

  const Placement& placement_;
  double typical_misses_;
  Reader reader_;
  std::unique_ptr<CpuPartner> partner_;
  HostBuffer staging_;
  DeviceMemory device_rings_;
  std::span<std::byte> registered_;
  std::unique_ptr<MatrixStore> matrix_store_;
  std::unique_ptr<ExpertStore> expert_store_;
  std::unique_ptr<Matrices> matrices_;
  std::unique_ptr<Mixture> mixture_;
};

}  // namespace ntx::detail
