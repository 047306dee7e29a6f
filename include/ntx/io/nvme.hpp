#pragma once

#include <memory>
#include <span>
#include <string>

#include "ntx/io/backend.hpp"
#include "ntx/io/nvme/port.hpp"
#include "ntx/io/pending_reads.hpp"

namespace ntx {
namespace detail::nvme {
class Reader;
}

namespace io {

struct NvmeOptions {
  /// A kernel writes the commands, rings the doorbell and polls. Where it cannot, the CPU does, and describe() says
  /// why.
  bool gpu_driven = false;
  double timeout_seconds = 30;  ///< For one command. Then the drive is reset, and its reads get one more try.
};

/// Reads from drives that are bound to vfio-pci, without the kernel's storage stack. It opens the maps that
/// `ntx-nvme map` writes, in place of the files, and throws IoError where a drive does not hold what its map says.
class Nvme {
 public:
  explicit Nvme(const NvmeOptions& options = {});
  /// Internal: reaches drives another way.
  Nvme(const NvmeOptions& options, detail::nvme::OpenPort open_port);
  Nvme(Nvme&& other) noexcept;
  Nvme& operator=(Nvme&& other) noexcept;
  ~Nvme();

  std::uint64_t open(const std::filesystem::path& map);
  static std::size_t alignment() { return detail::page_bytes; }
  static bool writes_device_memory() { return false; }

  /// The drives write straight into this buffer, where RLIMIT_MEMLOCK allows. Other reads are copied.
  void register_buffer(std::span<std::byte> buffer, Memory memory);
  void unregister_buffer(std::span<std::byte> buffer);

  detail::ReadTicket submit(const Read& read);
  void wait(detail::ReadTicket ticket);

  std::string drive(FileId file) const;
  static bool reads_paths() { return false; }
  std::uint64_t ram_bytes() const;
  std::string describe() const;

 private:
  std::unique_ptr<detail::nvme::Reader> reader_;
};

static_assert(IoBackend<Nvme> && RegistersBuffers<Nvme>);

}  // namespace io
}  // namespace ntx
