// The IoBackend policy: asynchronous reads of file ranges.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

namespace ntx::io {

/// Files are numbered from 0, in the order in which they were opened.
using FileId = std::uint32_t;

/// A run of bytes in a file.
struct Extent {
  FileId file = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

/// Where a buffer lies. Only a backend that `writes_device_memory` is given `device`.
enum class Memory { host, device };

/// The offset, and the address and size of `into`, are multiples of the backend's alignment. A read may therefore
/// reach past the file's end; that part of `into` is left unspecified.
struct Read {
  FileId file = 0;
  std::uint64_t offset = 0;
  std::span<std::byte> into;
  Memory memory = Memory::host;
  bool urgent = false;  ///< A hint that a GPU is idle until it is done, so polling for it may be worth a core.
};

/// - `open` adds a file and returns its size.
/// - `alignment` is a power of two, at most 4096. It may change until the last `open` and the last `prepare`.
/// - `submit` starts a read and returns a ticket of any movable type.
/// - `wait` returns once that read is whole, or throws. Either way the backend is done with its buffer.
/// - `writes_device_memory` says whether `into` may lie in the GPU's memory.
///
/// ntx waits for every ticket once, and calls a backend from one thread at a time.
template <class B>
concept IoBackend = std::move_constructible<B> && requires(B backend, const std::filesystem::path& path, Read read) {
  { backend.open(path) } -> std::convertible_to<std::uint64_t>;
  { backend.alignment() } -> std::convertible_to<std::size_t>;
  { backend.writes_device_memory() } -> std::convertible_to<bool>;
  { backend.submit(read) } -> std::movable;
  backend.wait(backend.submit(read));
};

template <class B>
using Ticket = decltype(std::declval<B&>().submit(Read{}));

/// What is known once the model's header is read.
struct Usage {
  std::uint64_t spare_ram = 0;  ///< What the RAM budget leaves for the page cache.
  unsigned gpu = 0;             ///< The number of the GPU whose memory reads may go to.
};

/// Optional: is told how it will be used, after the last `open` and before each load. Measuring layers makes two.
template <class B>
concept Prepares = requires(B backend, const Usage& usage) { backend.prepare(usage); };

/// Optional: is shown the buffer that streamed reads will land in, and whose memory it is, before the first of them.
/// Other reads may go elsewhere. `unregister_buffer` is called before that buffer is freed, with no read in flight, and
/// must not throw.
template <class B>
concept RegistersBuffers = requires(B backend, std::span<std::byte> buffer) {
  backend.register_buffer(buffer, Memory::host);
  backend.unregister_buffer(buffer);
};

/// Optional: exposes a file as page-aligned memory, which then serves as the RAM tier without a copy. An empty span
/// declines.
template <class B>
concept Maps = requires(B backend, FileId file) {
  { backend.mapping(file) } -> std::convertible_to<std::span<const std::byte>>;
};

// Optional: `drive(file)` names the drive that holds a file, as a string. Files on different drives are read at once.

/// Optional: `reads_paths()` is false if a path only stands for the data. The drive is then measured through the
/// backend.
template <IoBackend B>
bool reads_paths(const B& backend) {
  if constexpr (requires { backend.reads_paths(); }) {
    return backend.reads_paths();
  } else {
    return true;
  }
}

/// Optional: `ram_bytes()` is what it holds once the files are open, which counts against the budget.
template <IoBackend B>
std::uint64_t ram_bytes(const B& backend) {
  if constexpr (requires { backend.ram_bytes(); }) {
    return backend.ram_bytes();
  } else {
    return 0;
  }
}

/// The backend's optional `describe()`: its name and what it chose, for people.
template <IoBackend B>
std::string describe(const B& backend) {
  if constexpr (requires { backend.describe(); }) {
    return backend.describe();
  } else {
    return "custom";
  }
}

}  // namespace ntx::io
