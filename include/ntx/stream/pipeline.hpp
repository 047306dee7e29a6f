// Executes a Plan: multiplies by matrices wherever their rows live.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "ntx/core/token.hpp"
#include "ntx/stream/feeder.hpp"
#include "ntx/stream/weight_store.hpp"

namespace ntx::detail {

struct RingSizes {
  std::uint64_t staging = 0;
  std::uint64_t device = 0;  ///< Zero if nothing is copied to the device during a pass.

  static constexpr std::uint64_t least_chunk = kib(16);

  /// The least that works: room for two chunks.
  static std::uint64_t least(std::uint64_t widest_row) { return 2 * enclosing_bytes(std::max(widest_row, least_chunk)); }
};

inline constexpr std::size_t lookups_in_flight = 16;

/// A matrix, and where its product goes.
struct Projection {
  MatrixId matrix = 0;
  const float* bias = nullptr;
  Activations out;
  Store store = Store::replace;
};

/// A pass must visit every streamed matrix once, in order, or be followed by reset().
template <io::IoBackend Io>
class Pipeline {
 public:
  /// Passes multiply by the first `used_matrices`; the others are only looked up in.
  Pipeline(std::span<const Weight> matrices, MatrixId used_matrices, std::span<const tier::Range> ranges,
           const RingSizes& rings, Io& io, Device& device, const LoadReport& report)
      : matrices_{matrices},
        io_{io},
        device_{device},
        staging_{device, rings.staging},
        store_{matrices, ranges, io, device, staging_.span(), report},
        device_ring_{rings.device > 0 ? device.allocate(rings.device) : DeviceMemory{}},
        rings_{rings} {
    if constexpr (io::RegistersBuffers<Io>) io.register_buffer(staging_.span());
    for (const Segment& segment : store_.segments()) {
      if (segment.path != Path::resident && segment.matrix < used_matrices) cut_into_chunks(segment);
    }
    start();
  }

  std::span<const Segment> segments() const { return store_.segments(); }

  /// Call before each pass.
  void start() {
    if (feeder_ || chunks_.empty()) return;
    const std::span ring{device_ring_.get(), rings_.device};
    feeder_ = std::make_unique<Feeder<Io>>(chunks_, staging_.span(), ring, io_, device_);
  }

  /// Abandons a pass that failed. The next one starts afresh.
  void reset() noexcept {
    feeder_.reset();
    quiesce(device_);
  }

  /// Projects one operand through consecutive matrices.
  template <std::size_t Count>
  void multiply(const Operand& operand, const std::array<Projection, Count>& projections) {
    // Resident rows go first and together: they need not wait, and can share a launch.
    std::array<Product, Count> products;
    std::size_t count = 0;
    for (const Projection& projection : projections) {
      for (const Segment& segment : store_.segments(projection.matrix)) {
        if (segment.path != Path::resident) continue;
        if (count == Count) device_.multiply(operand, {products.data(), std::exchange(count, 0)});
        products[count++] = product(projection, segment);
      }
    }
    if (count > 0) device_.multiply(operand, {products.data(), count});
    for (const Projection& projection : projections) {
      for_each_streamed(projection.matrix, [&](const Segment& chunk) {
        const Product streamed = product(projection, chunk);
        device_.multiply(operand, {&streamed, 1});
      });
    }
  }

  /// Calls `use` with each part of a matrix, while its `data` is valid for work that joins the compute queue.
  template <class Use>
  void for_each_part(MatrixId matrix, const Use& use) {
    for (const Segment& segment : store_.segments(matrix)) {
      if (segment.path == Path::resident) use(segment);
    }
    for_each_streamed(matrix, use);
  }

  /// Copies rows of a matrix, as they are encoded, to the host. `bounce` has lookups_in_flight aligned slots for one.
  void look_up(MatrixId matrix, std::span<const Token> rows, std::byte* to, std::span<std::byte> bounce) {
    const auto segments = store_.segments(matrix);
    const std::uint64_t row_bytes = segments.front().row_bytes();
    const auto locate = [&](std::size_t index) {
      const auto row = static_cast<std::uint32_t>(rows[index]);
      const Segment& segment = *(std::ranges::upper_bound(segments, row, {}, &Segment::first_row) - 1);
      return segment.part(row - segment.first_row, 1);
    };

    bool on_disk = false;
    for (std::size_t index = 0; index < rows.size(); ++index) {
      const Segment row = locate(index);
      if (row.path == Path::resident) {
        device_.download(to + index * row_bytes, row_bytes, row.data, row_bytes, row_bytes, 1);
      } else if (row.data != nullptr) {
        std::memcpy(to + index * row_bytes, row.data, row_bytes);
      } else {
        on_disk = true;
      }
    }
    const auto read_rest = [&] {
      ReadQueue<Io> reads{io_};
      for (std::size_t first = 0; first < rows.size(); first += lookups_in_flight) {
        const std::size_t end = std::min(rows.size(), first + lookups_in_flight);
        for (std::size_t index = first; index < end; ++index) {
          const Segment row = locate(index);
          if (row.data == nullptr) reads.start(row.extent, &bounce[(index - first) * enclosing_bytes(row_bytes)]);
        }
        for (std::size_t index = first; index < end; ++index) {
          if (locate(index).data == nullptr) std::memcpy(to + index * row_bytes, reads.finish(), row_bytes);
        }
      }
    };
    if (on_disk) feeder_ ? feeder_->with_backend(std::cref(read_rest)) : read_rest();
    device_.finish(Queue::compute);
  }

 private:
  /// Several chunks fit each ring that they go through, so that it fills while it drains.
  void cut_into_chunks(const Segment& segment) {
    std::uint64_t most_bytes = rings_.device > 0 ? rings_.device / 4 : rings_.staging;
    if (segment.path == Path::staged) most_bytes = std::min(most_bytes, left_after(rings_.staging / 8, 2 * page_bytes));
    most_bytes = std::max(most_bytes, RingSizes::least_chunk);
    const std::uint64_t most_rows = std::max<std::uint64_t>(most_bytes / segment.row_bytes(), 1);
    const auto rows = static_cast<std::uint32_t>(ceil_div(segment.rows, ceil_div(segment.rows, most_rows)));
    for (std::uint32_t skip = 0; skip < segment.rows; skip += rows) {
      chunks_.push_back(segment.part(skip, std::min(rows, segment.rows - skip)));
    }
  }

  template <class Use>
  void for_each_streamed(MatrixId matrix, const Use& use) {
    for (Segment chunk : std::ranges::equal_range(chunks_, matrix, {}, &Segment::matrix)) {
      if (feeder_->front().matrix != matrix) throw Error{"internal error: a pass used its matrices out of order"};
      chunk.data = feeder_->acquire();
      use(chunk);
      feeder_->release();
    }
  }

  Product product(const Projection& projection, const Segment& segment) const {
    return {matrices_[segment.matrix].format, segment.data,
            projection.bias != nullptr ? projection.bias + segment.first_row : nullptr,
            projection.out.columns(segment.first_row, segment.rows), projection.store};
  }

  std::span<const Weight> matrices_;
  Io& io_;
  Device& device_;
  HostBuffer staging_;
  WeightStore store_;
  DeviceMemory device_ring_;
  RingSizes rings_;
  std::vector<Segment> chunks_;
  std::unique_ptr<Feeder<Io>> feeder_;
};

}  // namespace ntx::detail
