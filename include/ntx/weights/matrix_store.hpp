// The memory that a Plan fills.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <functional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "ntx/device/pinning.hpp"
#include "ntx/tier/policy.hpp"
#include "ntx/weights/loader.hpp"
#include "ntx/weights/segment.hpp"

namespace ntx::detail {

struct LoadReport {
  std::function<void(std::string_view)> note;
  std::function<void(std::uint64_t done, std::uint64_t total)> progress;

  /// For one part of a load. It points to this report.
  LoadReport part(std::uint64_t bytes_before, std::uint64_t bytes_after) const {
    return {note, [=, this](std::uint64_t done, std::uint64_t total) {
              progress(bytes_before + done, bytes_before + total + bytes_after);
            }};
  }
};

/// Loads the VRAM and RAM tiers, and finds the best path to the device for every range.
class MatrixStore {
 public:
  /// `ranges` are canonical and index `matrices`.
  MatrixStore(std::span<const Weight> matrices, std::span<const tier::Range> ranges, Reader& io, Device& device,
              std::span<std::byte> staging, const LoadReport& report) {
    segments_.reserve(ranges.size());
    std::vector<Segment*> in_vram;
    std::vector<Segment*> in_ram;
    for (const tier::Range& range : ranges) {
      const gguf::TensorInfo& tensor = matrices[range.tensor].tensor;
      const Extent extent{tensor.file, tensor.offset + range.first_row * tensor.row_bytes(),
                          range.rows * tensor.row_bytes()};
      segments_.push_back({range.tensor, range.first_row, range.rows, Path::staged, nullptr, extent});
      if (range.tier == tier::Tier::disk) continue;
      (range.tier == tier::Tier::vram ? in_vram : in_ram).push_back(&segments_.back());
      loaded_bytes_ += extent.bytes;
    }
    std::uint64_t done = 0;
    const Advance advance = [&](std::uint64_t bytes) { report.progress(done += bytes, loaded_bytes_); };

    std::vector<Transfer> transfers;
    if (!in_vram.empty()) {
      vram_ = device.allocate(packed_bytes(in_vram));
      pack(in_vram, vram_.get(), Transfer::Target::device, transfers);
    }
    const bool mapped = map(in_ram, io, device, report, advance);
    if (!mapped) {
      done = 0;
      ram_ = Pages{round_up(packed_bytes(in_ram), page_bytes)};
      pack(in_ram, ram_.data(), Transfer::Target::host, transfers);
    }
    try {
      load(std::move(transfers), io, device, staging, advance);
    } catch (...) {
      quiesce(device);
      throw;
    }

    // Pinned only now: the reads have touched the pages on many threads, which pinning would do on one.
    const Path ram_path = !device.info().own_memory ? Path::resident : mapped ? Path::mapped : pin_ram(device);
    for (Segment* segment : in_vram) segment->path = Path::resident;
    for (Segment* segment : in_ram) segment->path = ram_path;
    if (ram_path == Path::staged) pin_first_rows(in_ram.size(), device, report);
    // There is one staging ring, so it can lie on the device only if nothing else needs it. Kernels take a block where
    // it lies, which must then be as well aligned as in any file of the usual alignment.
    const bool direct = !device.info().own_memory ||
                        (io.backend().writes_device_memory() && ram_path != Path::staged &&
                         std::ranges::all_of(matrices, [](const Weight& m) { return m.tensor.offset % 16 == 0; }));
    for (Segment& segment : segments_) {
      if (segment.data == nullptr && direct) segment.path = Path::direct;
    }
    if (!direct && io.backend().writes_device_memory() &&
        std::ranges::count(ranges, tier::Tier::disk, &tier::Range::tier) > 0) {
      report.note(
          concat("reads go through RAM rather than straight to the GPU, since ",
                 ram_path == Path::staged ? "RAM cannot be pinned" : "the tensors are not aligned to 16 bytes"));
    }
  }

  std::uint64_t loaded_bytes() const { return loaded_bytes_; }
  /// Of each matrix's rows in RAM. They are its last.
  double unpinned_part() const { return unpinned_part_; }
  std::span<const Segment> segments() const { return segments_; }
  /// By row.
  std::span<const Segment> segments(MatrixId matrix) const {
    return std::ranges::equal_range(segments_, matrix, {}, &Segment::matrix);
  }

 private:
  static std::uint64_t packed_bytes(std::span<Segment* const> segments) {
    std::uint64_t bytes = 0;
    for (const Segment* segment : segments) bytes += round_up(segment->extent.bytes, segment_alignment);
    return bytes;
  }

  static void pack(std::span<Segment* const> segments, std::byte* memory, Transfer::Target target,
                   std::vector<Transfer>& transfers) {
    for (Segment* segment : segments) {
      segment->data = memory;
      transfers.push_back({segment->extent, memory, target});
      memory += round_up(segment->extent.bytes, segment_alignment);
    }
  }

  Path pin_ram(Device& device) {
    return ram_.size() == 0 || pins_.emplace_back(device.pin(ram_.span(), HostMemory::anonymous)) ? Path::pinned
                                                                                                  : Path::staged;
  }

  /// Pins what it can, as the same part of each of the `count` segments in RAM, so that PCIe has work in every step.
  void pin_first_rows(std::size_t count, Device& device, const LoadReport& report) {
    const std::uint64_t pinnable = left_after(most_pinnable(device, ram_.span()), 2 * count * page_bytes);
    unpinned_part_ = 1 - static_cast<double>(pinnable) / static_cast<double>(ram_.size());
    const auto page_of = [&](const std::byte* at) { return static_cast<std::size_t>(at - ram_.data()) / page_bytes; };
    std::size_t next_page = 0;
    std::uint64_t pinned = 0;
    for (const Segment& segment : std::exchange(segments_, {})) {
      const bool in_ram = segment.path == Path::staged && segment.data != nullptr;
      Segment first = segment.part(0, in_ram ? segment.rows - share_of_rows(segment.rows, unpinned_part_) : 0);
      // A page can be registered only once, and a copy cannot span two registrations.
      if (first.rows > 0 && page_of(first.data) >= next_page) {
        const std::size_t start = page_of(first.data);
        next_page = page_of(first.data + first.extent.bytes - 1) + 1;
        const auto pages = ram_.span().subspan(start * page_bytes, (next_page - start) * page_bytes);
        if (pins_.emplace_back(device.pin(pages, HostMemory::anonymous))) first.path = Path::pinned;
      }
      const std::uint32_t rows = in_ram && first.path == Path::pinned ? first.rows : 0;
      if (rows > 0) pinned += segments_.emplace_back(first).extent.bytes;
      if (rows < segment.rows) segments_.push_back(segment.part(rows, segment.rows - rows));
    }
    report.note(concat("can pin only ", format_size(pinned), " of the ", format_size(ram_.size()),
                       " of weights in RAM, so the CPU multiplies or copies the rest, which is slower"));
  }

  /// Makes the backend's mapping the RAM tier, if it has one and the device accepts it.
  bool map(std::span<Segment* const> segments, Reader& io, Device& device, const LoadReport& report,
           const Advance& advance) {
    for (Segment* segment : segments) {
      const std::span<const std::byte> file = io.backend().mapping(segment->extent.file);
      if (file.empty()) return false;
      segment->data = file.data() + segment->extent.offset;
    }
    if (register_mapping({segments.begin(), segments.end()}, device, advance)) return true;
    report.note("cannot register the file's mapping with the device, so the RAM tier is a copy");
    return false;
  }

  bool register_mapping(std::vector<Segment*> segments, Device& device, const Advance& advance) {
    const auto page_start = [](const Segment* s) { return s->data - s->extent.offset % page_bytes; };
    const auto page_end = [](const Segment* s) {
      return s->data + (round_up(s->extent.offset + s->extent.bytes, page_bytes) - s->extent.offset);
    };
    std::ranges::sort(segments, {}, &Segment::data);
    std::vector<std::span<const std::byte>> runs;
    for (std::size_t next = 0; next < segments.size();) {
      // A page can be registered only once, so segments that share one go together.
      const std::byte* const start = page_start(segments[next]);
      const std::byte* end = page_end(segments[next]);
      std::uint64_t bytes = 0;
      for (; next < segments.size() && page_start(segments[next]) < end; ++next) {
        end = page_end(segments[next]);
        bytes += segments[next]->extent.bytes;
      }
      // Only advice. A flag of its own splits the run off the mapping, which stops a fault from mapping pages
      // outside the budget along with it.
      static_cast<void>(::madvise(const_cast<std::byte*>(start), end - start, MADV_DONTDUMP));
      runs.emplace_back(start, end);
      if (!pins_.emplace_back(device.pin(runs.back(), HostMemory::file_mapping))) {
        pins_.clear();
        // Only advice again: the pages that were mapped so far should not stay beside the copy.
        for (const auto& run : runs)
          static_cast<void>(::madvise(const_cast<std::byte*>(run.data()), run.size(), MADV_PAGEOUT));
        return false;
      }
      for (const std::byte* page = start; page < end; page += page_bytes) {
        static_cast<void>(*static_cast<const volatile std::byte*>(page));
      }
      advance(bytes);
    }
    return true;
  }

  std::vector<Segment> segments_;
  std::uint64_t loaded_bytes_ = 0;
  double unpinned_part_ = 0;
  DeviceMemory vram_;
  Pages ram_;
  std::vector<Pin> pins_;
};

}  // namespace ntx::detail
