// Who owns which matrix rows of a LoneWork, and how the others take them over.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "ntx/device/device.hpp"
#include "tasks.hpp"

namespace ntx::detail::cpu {

inline constexpr std::uint64_t unit_bytes = kib(8);

struct Units {
  static Units unpack(std::uint64_t word) {
    return {static_cast<std::uint32_t>(word), static_cast<std::uint32_t>(word >> 32)};
  }
  std::uint64_t packed() const { return std::uint64_t{end} << 32 | first; }
  std::uint32_t size() const { return end - first; }

  std::uint32_t first = 0;
  std::uint32_t end = 0;
};

/// Cuts the work into units of a few matrix rows. Each thread's are numbered from 0, through all the parts.
class Slices {
 public:
  Slices(const LoneWork& work, unsigned threads) : work_{work}, first_owner_{threads > 1 ? 1U : 0U} {
    owners_ = threads - first_owner_;
    if (work.parts.empty()) return;
    const std::uint64_t row_bytes = work.products.front().format->layout.bytes(work.width);
    unit_rows_ = static_cast<std::uint32_t>(round_up(ceil_div(unit_bytes, row_bytes), 4));
  }

  std::uint32_t units_of(unsigned thread) const {
    std::uint32_t units = 0;
    for (const LonePart& part : work_.parts) units += slice_of(part, thread).size();
    return units;
  }

  /// Calls `use` with the part and the product for each stretch of some of a thread's units.
  template <class Use>
  void for_each(unsigned thread, Units wanted, const Use& use) const {
    std::uint32_t before = 0;
    for (auto part = work_.parts.begin(); part != work_.parts.end() && before < wanted.end; ++part) {
      const Units slice = slice_of(*part, thread);
      const std::uint32_t each = units_a_product(*part);
      const std::uint32_t end = std::min(slice.first + (wanted.end - before), slice.end);
      for (std::uint32_t first = slice.first + (std::max(wanted.first, before) - before); first < end;) {
        const std::uint32_t count = std::min(end - first, each - first % each);
        const Product whole = product_of_group(work_.products[first / each], part->group);
        use(*part, some_rows(whole, work_.width, part->first_column + first % each * unit_rows_, count * unit_rows_));
        first += count;
      }
      before += slice.size();
    }
  }

 private:
  std::uint32_t units_a_product(const LonePart& part) const {
    return static_cast<std::uint32_t>(ceil_div(work_.products.front().out.width - part.first_column, unit_rows_));
  }
  /// Among the part's units, which run through its products.
  Units slice_of(const LonePart& part, unsigned thread) const {
    if (thread - first_owner_ >= owners_) return {};
    const auto all = static_cast<std::uint32_t>(work_.products.size()) * units_a_product(part);
    return {all * (thread - first_owner_) / owners_, all * (thread - first_owner_ + 1) / owners_};
  }

  const LoneWork& work_;
  unsigned first_owner_;
  unsigned owners_ = 0;
  std::uint32_t unit_rows_ = 0;
};

/// What is left of a thread's units.
class Unclaimed {
 public:
  static constexpr std::uint32_t largest_claim = 32;

  void reset(std::uint32_t count) { word_.store(Units{0, count}.packed(), std::memory_order_relaxed); }
  std::uint32_t size() const { return Units::unpack(word_.load(std::memory_order_relaxed)).size(); }

  /// Takes a part: the owner from the start, and any other thread from the end. Each claim starts its reads afresh, so
  /// the owner's are large.
  Units claim(bool is_owner) {
    for (std::uint64_t word = word_.load(std::memory_order_relaxed);;) {
      const Units left = Units::unpack(word);
      if (left.size() == 0) return {};
      const std::uint32_t wanted = is_owner ? std::max(left.size() / 2, 2U) : std::max(left.size() / 6, 1U);
      const std::uint32_t count = std::min({wanted, left.size(), largest_claim});
      const std::uint32_t cut = is_owner ? left.first + count : left.end - count;
      const Units front{left.first, cut};
      const Units back{cut, left.end};
      if (word_.compare_exchange_weak(word, (is_owner ? back : front).packed(), std::memory_order_relaxed))
        return is_owner ? front : back;
    }
  }

 private:
  std::atomic<std::uint64_t> word_{0};
};

}  // namespace ntx::detail::cpu
