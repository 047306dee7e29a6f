#pragma once

#include <algorithm>
#include <concepts>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ntx/io/mmap.hpp"
#include "ntx/io/page_cache.hpp"
#include "ntx/io/pread.hpp"

namespace ntx::io {

/// A stock backend, chosen at run time. Unless it is given one, it reads through the page cache when the model is
/// there already or fits there beside the engine, and around it otherwise.
class Auto {
 public:
  using Choice = std::variant<Pread, Mmap>;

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
      Pread& direct = choice_.emplace<Pread>();
      for (const auto& path : paths_) direct.open(path);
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

  Ticket<Pread> submit(const Read& read) {
    return std::visit([&](auto& backend) { return backend.submit(read); }, choice_);
  }
  void wait(Ticket<Pread> ticket) {
    std::visit([&](auto& backend) { backend.wait(ticket); }, choice_);
  }

  std::string describe() const {
    const std::string name = std::visit([](const auto& backend) { return backend.describe(); }, choice_);
    return reason_.empty() ? name : name + ", since " + reason_;
  }

 private:
  Choice choice_;
  bool automatic_ = false;
  std::vector<std::filesystem::path> paths_;
  std::uint64_t total_bytes_ = 0;
  std::string reason_;
};

static_assert(IoBackend<Auto> && Prepares<Auto> && Maps<Auto>);

}  // namespace ntx::io
