// io::Nvme's driver, compiled once.
#include "ntx/io/nvme.hpp"

#include "ntx/io/nvme/reader.hpp"
#include "ntx/io/nvme/vfio.hpp"

namespace ntx::io {

Nvme::Nvme(const NvmeOptions& options)
    : Nvme{options, [](const std::string& address) { return std::make_unique<detail::nvme::VfioPort>(address); }} {}

Nvme::Nvme(const NvmeOptions& options, detail::nvme::OpenPort open_port) {
  if (!(options.timeout_seconds > 0)) throw UsageError{"the time-out for NVMe must be more than 0"};
  reader_ = std::make_unique<detail::nvme::Reader>(options, std::move(open_port));
}

Nvme::Nvme(Nvme&& other) noexcept = default;
Nvme& Nvme::operator=(Nvme&& other) noexcept = default;
Nvme::~Nvme() = default;

std::uint64_t Nvme::open(const std::filesystem::path& map) { return reader_->open(map); }
void Nvme::register_buffer(std::span<std::byte> buffer, Memory /*memory*/) { reader_->add_buffer(buffer); }
void Nvme::unregister_buffer(std::span<std::byte> buffer) { reader_->remove_buffer(buffer); }
detail::ReadTicket Nvme::submit(const Read& read) { return reader_->submit(read); }
void Nvme::wait(detail::ReadTicket ticket) { reader_->wait(ticket); }
std::string Nvme::drive(FileId file) const { return "nvme " + reader_->map(file).identity.describe(); }
std::uint64_t Nvme::ram_bytes() const { return reader_->ram_bytes(); }
std::string Nvme::describe() const { return reader_->describe(); }

}  // namespace ntx::io
