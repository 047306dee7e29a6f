// Measures what the link and the disk can do, without the pipeline or a backend in the way.
#pragma once

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <span>
#include <vector>

#include "ntx/core/stopwatch.hpp"
#include "ntx/core/thread_pool.hpp"
#include "ntx/device/host_buffer.hpp"
#include "ntx/io/direct_file.hpp"
#include "ntx/io/read_range.hpp"

namespace ntx::detail {

/// Bytes a second from pinned RAM to the device: the best of a few rounds of copies of `bytes`.
inline double measure_link(Device& device, std::size_t bytes) {
  constexpr int copies = 4;
  const HostBuffer from{device, bytes};
  std::ranges::fill(from.span(), std::byte{0x5a});
  const DeviceMemory to = device.allocate(bytes);
  double best = 0;
  for (int round = 0; round < 3; ++round) {
    const Stopwatch clock;
    for (int copy = 0; copy < copies; ++copy) device.upload(Queue::copy, to.get(), from.span().first(bytes));
    device.finish(Queue::copy);
    best = std::max(best, static_cast<double>(bytes) * copies / clock.seconds());
  }
  return best;
}

/// Bytes a second at which `readers` threads read `extents` in pieces, around the page cache where that is possible.
/// They stop after `most_seconds`.
inline double measure_disk(std::span<const std::filesystem::path> paths, std::span<const Extent> extents,
                           unsigned readers, std::size_t piece_bytes, double most_seconds) {
  std::vector<InputFile> files;
  for (const auto& path : paths) {
    auto direct = open_direct(path);
    files.push_back(direct ? std::move(*direct) : InputFile{path});
  }
  std::vector<Extent> pieces;
  for (const Extent& extent : extents) {
    for (std::uint64_t done = 0; done < extent.bytes; done += piece_bytes) {
      pieces.push_back({extent.file, extent.offset + done, std::min<std::uint64_t>(piece_bytes, extent.bytes - done)});
    }
  }
  const Pages buffers{readers * enclosing_bytes(piece_bytes)};
  std::ranges::fill(buffers.span(), std::byte{});
  ThreadPool pool{readers};

  std::atomic<std::uint64_t> bytes = 0;
  const Stopwatch clock;
  pool.for_each(pieces.size(), [&](std::size_t index, unsigned reader) {
    if (index >= readers && clock.seconds() > most_seconds) return;
    const io::Read read =
        enclose(pieces[index], page_bytes, buffers.data() + reader * enclosing_bytes(piece_bytes)).read;
    files[read.file].read(read.offset, read.into);
    bytes += pieces[index].bytes;
  });
  return static_cast<double>(bytes) / clock.seconds();
}

}  // namespace ntx::detail
