#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ntx/io/backend.hpp"
#include "ntx/io/cufile/driver.hpp"
#include "ntx/io/direct_file.hpp"
#include "ntx/io/read_workers.hpp"

namespace ntx::io {

/// Where CuFile looks for its two libraries, in order.
struct CuFileLibraries {
  std::vector<std::filesystem::path> cufile{"libcufile.so.0", "/usr/local/cuda/lib64/libcufile.so.0"};
  std::vector<std::filesystem::path> cuda{"libcuda.so.1"};
};

/// GPUDirect Storage: reads into the first GPU's memory go through cuFile, and the others are plain preads. cuFile
/// also works where it can only copy through RAM; describe() tells. The constructor throws IoError if a library is
/// missing or does not start. A process must not fork once it has made one.
class CuFile {
 public:
  CuFile() : CuFile{CuFileLibraries{}} {}
  explicit CuFile(const CuFileLibraries& libraries) : state_{std::make_unique<State>(libraries)} {}

  std::uint64_t open(const std::filesystem::path& path) {
    detail::InputFile for_host = detail::open_preferring_direct(path);
    detail::InputFile for_device{path, for_host.direct() ? O_DIRECT : 0};
    Driver::FileHandle handle = state_->driver.register_file(for_device);
    state_->files.push_back({std::move(for_host), std::move(for_device), std::move(handle)});
    return state_->files.back().for_host.size();
  }

  // Even without O_DIRECT: cuFile sends unaligned reads through buffers of its own.
  static std::size_t alignment() { return detail::page_bytes; }
  static bool writes_device_memory() { return true; }

  void register_buffer(std::span<std::byte> buffer, Memory memory) {
    if (memory == Memory::device) state_->driver.register_buffer(buffer);
  }
  void unregister_buffer(std::span<std::byte> buffer) { state_->driver.unregister_buffer(buffer); }

  detail::ReadTicket submit(const Read& read) {
    Driver& driver = state_->driver;
    if (read.memory == Memory::device) driver.prepare_reads();
    const Reader reader{&driver, &state_->files.at(read.file), read.memory, driver.registered()};
    return state_->workers.submit(reader, read);
  }
  void wait(detail::ReadTicket ticket) { state_->workers.wait(ticket); }

  std::string describe() const {
    const bool direct = std::ranges::all_of(state_->files, [](const File& file) { return file.for_host.direct(); });
    return direct ? "cuFile " + state_->driver.mode()
                  : "cuFile in compatibility mode," + detail::direct_or_why_not(false);
  }

 private:
  using Driver = detail::cufile::Driver;

  // Two descriptors, so that neither side sees the other change its flags.
  struct File {
    detail::InputFile for_host;
    detail::InputFile for_device;
    Driver::FileHandle handle;
  };

  struct Reader {
    const Driver* driver;
    const File* file;
    Memory memory;
    std::span<std::byte> registered;

    void operator()(std::uint64_t offset, std::span<std::byte> into) const {
      if (memory == Memory::host) return file->for_host.read(offset, into);
      driver->read(file->for_device, file->handle.get(), offset, into, registered);
    }
  };

  // In one place that never moves, since the workers point into it.
  struct State {
    explicit State(const CuFileLibraries& libraries) : driver{libraries.cufile, libraries.cuda} {}

    Driver driver;
    std::deque<File> files;
    detail::ReadWorkers<Reader> workers;
  };

  std::unique_ptr<State> state_;
};

static_assert(IoBackend<CuFile> && RegistersBuffers<CuFile>);

}  // namespace ntx::io
