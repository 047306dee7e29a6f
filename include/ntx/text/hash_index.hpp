// A hash table of positions in an array that holds the keys.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <random>
#include <string_view>
#include <vector>

namespace ntx::detail {

/// Takes 6 to 12 bytes an entry, where std::unordered_map takes 40 or more and an allocation.
class HashIndex {
 public:
  static constexpr std::int32_t absent = -1;

  /// Has room for `entries`, and never grows.
  explicit HashIndex(std::size_t entries) : slots_(std::bit_ceil(entries + entries / 2 + 1), absent) {}

  /// The position that was stored for `key`, or `absent`. `has_key(position)` compares keys.
  template <class Key, class HasKey>
  std::int32_t find(Key key, const HasKey& has_key) const {
    return slots_[probe(hash(key), has_key)];
  }

  /// Like find(), for assigning to.
  template <class Key, class HasKey>
  std::int32_t& slot(Key key, const HasKey& has_key) {
    return slots_[probe(hash(key), has_key)];
  }

 private:
  template <class HasKey>
  std::size_t probe(std::uint64_t start, const HasKey& has_key) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t at = start & mask;
    while (slots_[at] != absent && !has_key(slots_[at])) at = (at + 1) & mask;
    return at;
  }

  std::uint64_t hash(std::uint64_t key) const {
    for (int round = 0; round < 2; ++round) {
      key = (key ^ salt_) * 0x9E3779B97F4A7C15U;
      key ^= key >> 32;
    }
    return key;
  }

  std::uint64_t hash(std::string_view key) const {
    std::uint64_t state = hash(key.size());
    std::uint64_t word = 0;
    for (; key.size() >= sizeof word; key.remove_prefix(sizeof word)) {
      std::memcpy(&word, key.data(), sizeof word);
      state = hash(state ^ word);
    }
    word = 0;
    for (const char byte : key) word = word << 8 | static_cast<unsigned char>(byte);
    return hash(state ^ word);
  }

  // The keys come from a file, which could otherwise choose ones that all collide. No result depends on the salt.
  std::uint64_t salt_ = std::random_device{}();
  std::vector<std::int32_t> slots_;
};

}  // namespace ntx::detail
