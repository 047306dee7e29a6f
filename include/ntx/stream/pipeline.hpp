// Executes a Plan: multiplies by matrices wherever their rows live.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <vector>

#include "ntx/stream/cpu_partner.hpp"
#include "ntx/stream/feeder.hpp"
#include "ntx/stream/row_lookup.hpp"
#include "ntx/stream/weight_store.hpp"

namespace ntx::detail {

struct RingSizes {
  std::uint64_t staging = 0;
  std::uint64_t device = 0;  ///< Zero if nothing goes to the device during a pass.
};

/// A matrix, and where its product goes.
struct Projection {
  MatrixId matrix = 0;
  const float* bias = nullptr;
  Activations out;
  Store store = Store::replace;
};

/// A pass calls start(), and then visits every matrix once, in order, or is followed by reset().
template <io::IoBackend Io>
class Pipeline {
 public:
  /// Passes multiply by the first `used_matrices`; the others are only looked up in. `partner` may be null.
  Pipeline(std::span<const Weight> matrices, MatrixId used_matrices, std::span<const tier::Range> ranges,
           const RingSizes& sizes, Io& io, Device& device, CpuPartner* partner, const LoadReport& report)
      : matrices_{matrices},
        io_{io},
        device_{device},
        partner_{partner},
        staging_{device, sizes.staging},
        store_{matrices, ranges, io, device, staging_.span(), report},
        used_{store_.segments().begin(),
              std::ranges::lower_bound(store_.segments(), used_matrices, {}, &Segment::matrix)},
        device_rings_{sizes.device > 0 ? device.allocate(sizes.device + page_bytes) : DeviceMemory{}},
        rings_{lay_out_rings(sizes.device)},
        schedule_{used_, 0, rings_} {
    if (partner_ != nullptr) partner_->reserve(used_.size());
    if (!staging_.pinned() && std::ranges::count(used_, Path::staged, &Segment::path) > 0)
      report.note("cannot pin the staging ring, so copies to the GPU are slower");
    // Last, since only the destructor undoes it.
    if constexpr (io::RegistersBuffers<Io>) io.register_buffer(rings_.staging, rings_.staging_memory);
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline() {
    reset();
    if constexpr (io::RegistersBuffers<Io>) io_.unregister_buffer(rings_.staging);
  }

  std::span<const Segment> segments() const { return store_.segments(); }

  std::uint64_t loaded_bytes() const { return store_.loaded_bytes(); }
  /// For others to read into, if no matrix is streamed.
  std::span<std::byte> staging() const { return staging_.span(); }

  /// A share other than the last pass's gives up what was fetched ahead.
  void start(double cpu_share) {
    if (cpu_share != schedule_.cpu_share) {
      feeder_.reset();
      schedule_ = Schedule{used_, cpu_share, rings_};
    }
    if (!feeder_ && !schedule_.chunks.empty())
      feeder_ = std::make_unique<Feeder<Io>>(schedule_.chunks, rings_, io_, device_);
  }

  /// Whether a pass is only the device's own work on its own memory.
  bool all_resident() const { return schedule_.chunks.empty() && schedule_.cpu_parts.empty(); }
  bool cpu_has_part_of(MatrixId matrix) const { return !of_matrices(schedule_.cpu_parts, matrix, 1).empty(); }

  /// Abandons a pass that failed. The next one starts afresh.
  void reset() noexcept {
    feeder_.reset();
    quiesce(device_);
  }

  /// Projects one operand through consecutive matrices.
  template <std::size_t Count>
  void multiply(const Operand& input, const std::array<Projection, Count>& projections) {
    const MatrixId first = projections.front().matrix;
    const auto product = [&](const Segment& part) { return product_of(projections[part.matrix - first], part); };
    const auto cpu_parts = of_matrices(schedule_.cpu_parts, first, Count);
    const Operand operand = offer(input, cpu_parts);

    // Resident rows go first and together: they need not wait, and can share a launch.
    std::array<Product, Count> products;
    std::size_t count = 0;
    for (const Segment& segment : of_matrices(used_, first, Count)) {
      if (segment.path != Path::resident) continue;
      if (count == Count) device_.multiply(operand, {products.data(), std::exchange(count, 0)});
      products[count++] = product(segment);
    }
    if (count > 0) device_.multiply(operand, {products.data(), count});

    const auto stream = [&] {
      for_each_chunk(first, Count, [&](const Segment& chunk) {
        const Product streamed = product(chunk);
        device_.multiply(operand, {&streamed, 1});
      });
    };
    for (const Segment& part : cpu_parts) partner_->add_for_device(product(part));
    cpu_parts.empty() ? stream() : partner_->finish(std::cref(stream));
  }

  /// Projects through two consecutive matrices. Returns the SwiGLU of the results, as an operand in the input's
  /// storage.
  Operand multiply_gated(const Operand& input, const Projection& gate, const Projection& up) {
    const Operand out{input.storage, input.rows, gate.out.width};
    const auto parts = of_matrices(used_, gate.matrix, 2);
    if (parts.size() == 2 && std::ranges::count(parts, Path::resident, &Segment::path) == 2 &&
        device_.multiply_gated(input, product_of(gate, parts[0]), product_of(up, parts[1]), out)) {
      return out;
    }
    multiply(input, std::array{gate, up});
    return {out.storage, out.rows, out.width, Recipe::of(Gating{gate.out, up.out})};
  }

  /// Multiplies into host memory. The device's part goes through `scratch` in slices, so it needs no room of its own.
  void multiply_to_host(const Operand& input, MatrixId matrix, const Activations& out, std::span<float> scratch) {
    const auto cpu_parts = of_matrices(schedule_.cpu_parts, matrix, 1);
    const Operand operand = offer(input, cpu_parts);
    const auto multiply_slices = [&](const Segment& part) {
      const auto most_rows =
          static_cast<std::uint32_t>(std::min<std::size_t>(scratch.size() / operand.rows, part.rows));
      for (std::uint32_t skip = 0; skip < part.rows; skip += most_rows) {
        const Segment slice = part.part(skip, std::min(most_rows, part.rows - skip));
        const Product product{
            matrices_[matrix].format, slice.data, nullptr, {scratch.data(), operand.rows, slice.rows, slice.rows}};
        const std::size_t bytes = slice.rows * sizeof(float);
        device_.multiply(operand, {&product, 1});
        device_.download(reinterpret_cast<std::byte*>(out.data + slice.first_row), out.stride * sizeof(float),
                         reinterpret_cast<const std::byte*>(scratch.data()), bytes, bytes, operand.rows);
      }
    };
    const auto on_device = [&] {
      for (const Segment& segment : store_.segments(matrix)) {
        if (segment.path == Path::resident) multiply_slices(segment);
      }
      for_each_chunk(matrix, 1, multiply_slices);
    };
    for (const Segment& part : cpu_parts) partner_->add_for_host(product_of({matrix, nullptr, out}, part));
    cpu_parts.empty() ? on_device() : partner_->finish(std::cref(on_device));
  }

  /// Lets a matrix's turn go by.
  void skip(MatrixId matrix) {
    for_each_chunk(matrix, 1, [](const Segment&) {});
  }

  void look_up(MatrixId matrix, std::span<const Token> rows, std::byte* to, std::span<std::byte> bounce) {
    const RowLookup lookup{store_.segments(matrix), rows, to};
    const auto read_rest = [&] { lookup.from_disk(io_, bounce); };
    if (lookup.from_memory(device_)) feeder_ ? feeder_->with_backend(std::cref(read_rest)) : read_rest();
    device_.finish(Queue::compute);
  }

 private:
  static std::span<const Segment> of_matrices(std::span<const Segment> segments, MatrixId first, MatrixId count) {
    return {std::ranges::lower_bound(segments, first, {}, &Segment::matrix),
            std::ranges::lower_bound(segments, first + count, {}, &Segment::matrix)};
  }

  /// Makes an operand ready for the device's products, and sends it to the CPU if that has a part.
  Operand offer(const Operand& input, std::span<const Segment> cpu_parts) {
    if (cpu_parts.empty()) return device_.prepare(input);
    const Operand filled = device_.fill(input);
    partner_->request(filled);
    return filled;
  }

  /// A backend that reads into the device's memory gets half of the device's ring as the staging ring.
  Rings lay_out_rings(std::uint64_t device_bytes) const {
    if (device_bytes == 0) return {staging_.span(), io::Memory::host, {}};
    const auto address = reinterpret_cast<std::uintptr_t>(device_rings_.get());
    const std::span whole{device_rings_.get() + (round_up(address, page_bytes) - address), device_bytes};
    if (std::ranges::count(used_, Path::direct, &Segment::path) == 0) return {staging_.span(), io::Memory::host, whole};
    const std::size_t half = round_down(device_bytes / 2, page_bytes);
    return {whole.first(half), io::Memory::device, whole.subspan(half)};
  }

  template <class Use>
  void for_each_chunk(MatrixId first, MatrixId count, const Use& use) {
    for (const Segment& chunk : of_matrices(schedule_.chunks, first, count)) feeder_->deliver(chunk, use);
  }

  Product product_of(const Projection& projection, const Segment& part) const {
    return {matrices_[part.matrix].format, part.data,
            projection.bias != nullptr ? projection.bias + part.first_row : nullptr,
            projection.out.columns(part.first_row, part.rows), projection.store};
  }

  std::span<const Weight> matrices_;
  Io& io_;
  Device& device_;
  CpuPartner* partner_;
  HostBuffer staging_;
  WeightStore store_;
  std::span<const Segment> used_;
  DeviceMemory device_rings_;
  Rings rings_;
  Schedule schedule_;
  std::unique_ptr<Feeder<Io>> feeder_;
};

}  // namespace ntx::detail
