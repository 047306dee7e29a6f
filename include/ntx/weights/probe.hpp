// Measures the GPU, the link and the CPU, alone and at once.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "ntx/core/stopwatch.hpp"
#include "ntx/core/thread_pool.hpp"
#include "ntx/device/cpu/threads.hpp"
#include "ntx/device/format_kernels.hpp"
#include "ntx/device/host_buffer.hpp"
#include "ntx/tier/speeds.hpp"

namespace ntx::detail {

/// Does a piece of work, and returns how many bytes it was.
using Work = std::function<std::uint64_t()>;

/// Bytes a second: the median of three rounds, which take `seconds` in all.
inline double rate_of(const Work& work, double seconds) {
  std::array<double, 3> rates{};
  for (double& rate : rates) {
    const Stopwatch clock;
    std::uint64_t bytes = work();
    while (clock.seconds() < seconds / rates.size()) bytes += work();
    rate = static_cast<double>(bytes) / clock.seconds();
  }
  std::ranges::sort(rates);
  return rates[1];
}

/// Goes round a buffer in pieces, so that each has left the caches when its turn comes again.
class PieceCycle {
 public:
  PieceCycle(std::span<std::byte> buffer, std::uint64_t piece_bytes) : buffer_{buffer}, piece_bytes_{piece_bytes} {}

  std::span<std::byte> next() {
    if (offset_ + piece_bytes_ > buffer_.size()) offset_ = 0;
    return buffer_.subspan(std::exchange(offset_, offset_ + piece_bytes_), piece_bytes_);
  }

 private:
  std::span<std::byte> buffer_;
  std::uint64_t piece_bytes_;
  std::uint64_t offset_ = 0;
};

/// Products of one format and width, on one device.
class ProductProbe {
 public:
  static constexpr std::uint32_t most_rows = 8;

  ProductProbe(Device& device, const FormatKernels& format, std::uint32_t width, std::span<std::byte> weights,
               std::uint64_t piece_bytes)
      : device_{device},
        format_{format},
        width_{width},
        piece_rows_{static_cast<std::uint32_t>(std::min(weights.size(), piece_bytes) / format.layout.bytes(width))},
        pieces_{weights, piece_rows_ * format.layout.bytes(width)},
        operand_{device.allocate(device.info().operand_bytes(most_rows, width))},
        floats_{device.allocate(std::max(width, most_rows * piece_rows_) * sizeof(float))} {}

  /// Valid until the next call.
  Work work(std::uint32_t rows) {
    const Operand operand{operand_.get(), rows, width_};
    auto* const floats = reinterpret_cast<float*>(floats_.get());
    const std::vector<float> ones(width_, 1);
    device_.upload(Queue::compute, floats_.get(), std::as_bytes(std::span{ones}));
    device_.normalize({{floats, rows, width_, 0}, nullptr, floats, 1}, operand);
    device_.finish(Queue::compute);
    return [=, this] {
      const auto weights = pieces_.next();
      const Product product{&format_, weights.data(), nullptr, {floats, rows, piece_rows_, piece_rows_}};
      device_.multiply(operand, {&product, 1});
      device_.finish(Queue::compute);
      return weights.size();
    };
  }

 private:
  Device& device_;
  const FormatKernels& format_;
  std::uint32_t width_;
  std::uint32_t piece_rows_;
  PieceCycle pieces_;
  DeviceMemory operand_;
  DeviceMemory floats_;
};

/// Filled on many threads, with a byte that makes small, normal numbers in every format.
class ProbeBuffer {
 public:
  ProbeBuffer(Device& device, std::uint64_t bytes, unsigned threads) : pages_{round_up(bytes, page_bytes)} {
    ThreadPool{threads}.for_each(ceil_div(pages_.size(), mib(2)), [&](std::size_t index, unsigned /*thread*/) {
      std::memset(pages_.data() + index * mib(2), 0x2c, std::min(mib(2), pages_.size() - index * mib(2)));
    });
    for (std::size_t size = pages_.size(); size > 0 && !pin_; size = round_down(size / 2, page_bytes)) {
      pin_ = device.pin(pages_.span().first(size), HostMemory::anonymous);
      if (pin_) for_link_ = pages_.span().first(size);
    }
  }

  std::span<std::byte> span() const { return pages_.span(); }
  /// The part that is pinned, or all if none is.
  std::span<std::byte> for_link() const { return for_link_; }

 private:
  Pages pages_;
  std::span<std::byte> for_link_ = pages_.span();
  Pin pin_;
};

/// The fewest threads that multiply `bytes` of weights by one token about as fast as any number up to `most`.
inline unsigned measure_decode_threads(const FormatKernels& format, std::uint32_t width, std::uint64_t bytes,
                                       unsigned most) {
  const auto owner = make_cpu_device(1);
  const ProbeBuffer weights{*owner, bytes, most};
  return enough_threads(most, [&](unsigned threads) {
    const auto cpu = make_cpu_device(threads);
    return rate_of(ProductProbe{*cpu, format, width, weights.span(), mib(4) * most}.work(1), 0.09);
  });
}

/// Copies from pinned RAM into `to`.
class LinkProbe {
 public:
  LinkProbe(Device& device, std::span<std::byte> from, std::span<std::byte> to)
      : device_{device}, to_{to.first(std::min({from.size(), to.size(), mib(64)}))}, pieces_{from, to_.size()} {}
  LinkProbe(const LinkProbe&) = delete;
  LinkProbe& operator=(const LinkProbe&) = delete;
  ~LinkProbe() { quiesce(device_); }

  double alone(double seconds) {
    return rate_of(
        [&] {
          const std::uint64_t bytes = enqueue(4);
          device_.finish(Queue::copy);
          return bytes;
        },
        seconds);
  }

  /// The speeds of the link and of `work`, for as long as the link takes for about `bytes`.
  std::pair<double, double> beside(const Work& work, double bytes) {
    const auto copied = device_.make_event();
    const Stopwatch clock;
    const std::uint64_t link_bytes = enqueue(std::clamp<std::uint64_t>(bytes / to_.size(), 1, 512));
    copied->record(Queue::copy);
    const double head_start = clock.seconds();
    std::uint64_t work_bytes = work();
    while (!copied->reached()) work_bytes += work();
    return {link_bytes / clock.seconds(), work_bytes / (clock.seconds() - head_start)};
  }

 private:
  std::uint64_t enqueue(std::uint64_t copies) {
    for (std::uint64_t copy = 0; copy < copies; ++copy) device_.upload(Queue::copy, to_.data(), pieces_.next());
    return copies * to_.size();
  }

  Device& device_;
  std::span<std::byte> to_;
  PieceCycle pieces_;
};

struct ProbedMatrix {
  const FormatKernels* format;
  std::uint32_t width;

  bool operator==(const ProbedMatrix&) const = default;
  std::uint64_t row_bytes() const { return format->layout.bytes(width); }
  std::string name() const { return concat(format->layout.name, " x ", width); }
};

struct ChannelProbe {
  ProbedMatrix for_cpu;
  ProbedMatrix for_gpu;
  std::uint64_t vram;  ///< The sizes of the buffers, each at least a row.
  std::uint64_t ram;
  unsigned threads;

  /// All but the disk, in about a second. Without a GPU, the CPU alone.
  tier::Speeds measure(Device* gpu, Device& cpu) const {
    tier::Speeds speeds;
    const ProbeBuffer weights{gpu != nullptr ? *gpu : cpu, ram, threads};
    ProductProbe on_cpu{cpu, *for_cpu.format, for_cpu.width, weights.span(), mib(4) * threads};
    const double batched = rate_of(on_cpu.work(ProductProbe::most_rows), 0.03);
    const Work one_row = on_cpu.work(1);
    speeds.host = rate_of(one_row, 0.15);
    speeds.host_row = (ProductProbe::most_rows - 1) / std::max(1 / batched - 1 / speeds.host, 0.1 / speeds.host);
    if (gpu == nullptr) return speeds;

    const DeviceMemory memory = gpu->allocate(vram);
    const std::span<std::byte> pinned = weights.for_link();
    for (std::uint64_t done = 0; done < vram; done += pinned.size())
      gpu->upload(Queue::compute, memory.get() + done, pinned.first(std::min(pinned.size(), vram - done)));
    speeds.gpu = rate_of(ProductProbe{*gpu, *for_gpu.format, for_gpu.width, {memory.get(), vram}, vram}.work(1), 0.015);
    LinkProbe link{*gpu, pinned, {memory.get(), vram}};
    speeds.link = link.alone(0.06);
    std::tie(speeds.link_shared, speeds.host_shared) = link.beside(one_row, speeds.link * 0.25);
    speeds.link_shared = std::min(speeds.link_shared, speeds.link);
    speeds.host_shared = std::min(speeds.host_shared, speeds.host);
    return speeds;
  }
};

}  // namespace ntx::detail
