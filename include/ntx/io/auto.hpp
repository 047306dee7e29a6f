#pragma once

#include <algorithm>
#include <concepts>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ntx/io/cufile.hpp"
#include "ntx/io/drive.hpp"
#include "ntx/io/mmap.hpp"
#include "ntx/io/nvme.hpp"
#include "ntx/io/page_cache.hpp"
#include "ntx/io/pread.hpp"
#include "ntx/io/uring.hpp"

namespace ntx::io {

/// A stock backend, chosen at run time. Unless it is given one, it reads through the page cache when the model is
/// there already or fits there beside the engine, and around it otherwise: with Uring, or with Pread where
/// io_uring cannot be had.
class Auto {
 public:
  using Choice = std::variant<Pread, Mmap, Uring, CuFile, Nvme>;

  Auto() : choice_{Pread{PageCache::use}}, automatic_{true} {}
  template <std::convertible_to<Choice> Backend>
  Auto(Backend backend) : choice_{std::move(backend)} {}

  std::uint64_t open(const std::filesystem::path& path) {
    const std::uint64_t size = std::visit([&](auto& backend) { return backend.open(path); }, choice_);
    paths_.push_back(path);
    total_bytes_ += size;
    return size;
  }

  void prepare(const Usage& usage) {
    if (!automatic_) return;
    if (total_bytes_ <= usage.spare_ram) {
      reason_ = "the model fits there";
    } else if (std::ranges::all_of(paths_, detail::mostly_cached)) {
      reason_ = "the model is there already";
    } else {
      reason_ = "the RAM budget leaves no room to cache the model";
      bypass_page_cache();
    }
  }

  std::size_t alignment() const {
    return std::visit([](const auto& backend) { return backend.alignment(); }, choice_);
  }
  bool writes_device_memory() const {
    return std::visit([](const auto& backend) { return backend.writes_device_memory(); }, choice_);
  }
  std::span<const std::byte> mapping(FileId file) const {
    const Mmap* mapped = std::get_if<Mmap>(&choice_);
    return mapped != nullptr ? mapped->mapping(file) : std::span<const std::byte>{};
  }

  std::string drive(FileId file) const {
    return std::visit([&](const auto& backend) { return detail::drive_of(backend, file, paths_.at(file)); }, choice_);
  }
  bool reads_paths() const {
    return std::visit([](const auto& backend) { return io::reads_paths(backend); }, choice_);
  }
  std::uint64_t ram_bytes() const {
    return std::visit([](const auto& backend) { return io::ram_bytes(backend); }, choice_);
  }

  void register_buffer(std::span<std::byte> buffer, Memory memory) {
    std::visit(
        [&]<class Backend>(Backend& backend) {
          if constexpr (RegistersBuffers<Backend>) backend.register_buffer(buffer, memory);
        },
        choice_);
  }
  void unregister_buffer(std::span<std::byte> buffer) {
    std::visit(
        [&]<class Backend>(Backend& backend) {
          if constexpr (RegistersBuffers<Backend>) backend.unregister_buffer(buffer);
        },
        choice_);
  }

  detail::ReadTicket submit(const Read& read) {
    return std::visit([&](auto& backend) { return backend.submit(read); }, choice_);
  }
  void wait(detail::ReadTicket ticket) {
    std::visit([&](auto& backend) { backend.wait(ticket); }, choice_);
  }

  std::string describe() const {
    const std::string name = std::visit([](const auto& backend) { return backend.describe(); }, choice_);
    return reason_.empty() ? name : name + ", since " + reason_;
  }

 private:
  void bypass_page_cache() {
    automatic_ = false;
    try {
      choice_ = Uring{};
    } catch (const IoError& refusal) {
      choice_ = Pread{};
      reason_ += detail::concat("; ", refusal.what());
    }
    for (const auto& path : paths_) std::visit([&](auto& backend) { backend.open(path); }, choice_);
  }

  Choice choice_;
  bool automatic_ = false;
  std::vector<std::filesystem::path> paths_;
  std::uint64_t total_bytes_ = 0;
  std::string reason_;
};

static_assert(IoBackend<Auto> && Prepares<Auto> && Maps<Auto> && RegistersBuffers<Auto>);

}  // namespace ntx::io
