// The order in which a one-row product reads its weights.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "ntx/device/cpu/float_product.hpp"
#include "simd.hpp"

namespace ntx::detail::cpu::avx2 {

// On a Xeon (Emerald Rapids), one sequential stream reads 9.5 GB/s on one core and 84 on 16 threads, whatever the
// prefetch. Four streams that each prefetch 512 bytes ahead read 14.4, and 106 to 110. On one core of an EPYC
// (Zen 3), they take a Q4_K product from 13 GB/s to 15, and an F16 one from 15 to 22.
inline constexpr std::uint32_t stream_count = 4;
inline constexpr std::size_t prefetch_distance = 512;

/// Walks the four quarters of a product's matrix rows side by side. A stream that runs out of rows repeats the last
/// one, and its result is dropped.
template <quant::Format F>
class Streams {
 public:
  NTX_AVX2_INLINE Streams(const Operand& operand, const Product& product)
      : operand_{operand}, product_{product}, length_{(product.out.width + stream_count - 1) / stream_count} {
    if (done()) return;
    find_rows();
    for (const typename F::Block* start : rows_) prefetch(start, 0, prefetch_distance);
  }

  bool done() const { return step_ == length_; }
  const typename F::Block* row(std::uint32_t stream) const { return rows_[stream]; }

  void store(std::uint32_t stream, float dot) const {
    if (column(stream) < product_.out.width) store_result(product_, 0, column(stream), dot);
  }

  void next_rows() {
    ++step_;
    find_rows();
  }

 private:
  std::uint32_t column(std::uint32_t stream) const { return stream * length_ + step_; }

  void find_rows() {
#pragma GCC unroll 4
    for (std::uint32_t stream = 0; stream < stream_count; ++stream) {
      rows_[stream] = weight_row<F>(operand_, product_, std::min(column(stream), product_.out.width - 1));
    }
  }

  const Operand& operand_;
  const Product& product_;
  std::uint32_t length_;  ///< Rows in a stream.
  std::uint32_t step_ = 0;
  std::array<const typename F::Block*, stream_count> rows_{};
};

}  // namespace ntx::detail::cpu::avx2
