// A model's header, read and checked.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "ntx/gguf/reader.hpp"
#include "ntx/io/drive.hpp"
#include "ntx/io/file_watch.hpp"
#include "ntx/model/describe.hpp"
#include "ntx/model/left_out_formats.hpp"
#include "ntx/model/machine.hpp"
#include "ntx/quant/sets.hpp"

namespace ntx::detail {

struct ModelFile {
  std::vector<FormatKernels> formats;
  FileWatch watch;
  gguf::Header header;
  Description description;  ///< Points into `formats`.
  std::uint32_t drive_changes = 0;
  std::uint64_t backend_bytes = 0;
  BackendDrives backend_drives{};  ///< Points to the backend.

  template <quant::Quant Quant, io::IoBackend Io>
  static ModelFile open(Io& io, const std::filesystem::path& path) {
    ModelFile file{bind_formats<FileFormats<Quant>>()};
    file.header =
        read_header(io, path, quant::layouts_of<FileFormats<Quant>>(), [&](const std::filesystem::path& shard) {
          file.watch.add(io::reads_paths(io) ? shard : std::filesystem::path{});
        });
    if constexpr (std::same_as<Quant, DefaultQuant> && !left_out_formats.empty()) refuse_left_out_formats(file.header);
    file.description = describe_model(file.header, file.formats);
    // Reads into VRAM have no room to run far ahead, and those of experts cannot.
    if (!io.writes_device_memory() && file.description.shape.experts == 0)
      file.drive_changes = file.count_drive_changes(io);
    file.backend_bytes = io::ram_bytes(io);
    if (io::reads_paths(io)) return file;
    file.backend_drives = {
        [&io, paths = file.header.files](io::FileId id) { return drive_of(io, id, paths[id]); },
        [&io](const DiskProbe& probe, std::span<const Extent> extents) { return probe.measure_through(io, extents); }};
    return file;
  }

  /// Refuses what this model cannot do under any budget. Call it before anything is measured.
  void check(const Options& options) const {
    if (options.speculation.self && description.shape.experts > 0)
      throw UsageError{"a mixture of experts cannot draft for itself, since no layer of it stays resident"};
    if (const std::uint32_t window = description.attention_window; window > 0 && options.context > window) {
      throw UsageError{concat("the model attends within a sliding window of ", window,
                              " tokens, which is not supported; the context can be at most that, not ",
                              options.context)};
    }
  }

 private:
  /// None if any drive is unknown: it may be the same as another.
  template <io::IoBackend Io>
  std::uint32_t count_drive_changes(const Io& io) const {
    std::vector<std::string> drives;
    for (io::FileId file = 0; file < header.files.size(); ++file) {
      if (drives.emplace_back(drive_of(io, file, header.files[file])).empty()) return 0;
    }
    const auto drive = [&](std::size_t layer) {
      return drives[description.matrices[description.layers[layer % description.layers.size()].up.matrix].tensor.file];
    };
    std::uint32_t changes = 0;
    for (std::size_t layer = 0; layer < description.layers.size(); ++layer) changes += drive(layer) != drive(layer + 1);
    return changes;
  }
};

}  // namespace ntx::detail
