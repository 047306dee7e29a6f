// Counts bits by looking up nibbles, for two members at a time.
#pragma once

#include <cstdint>

#include "../instruction_set.hpp"
#include "simd.hpp"

namespace ntx::detail::cpu::avx2 {

NTX_AVX2 inline SignDistances sign_distances(const Signs& signs, const BitPlanes* rounded, std::uint32_t group) {
  const __m256i ones = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
  __m256i sums[Signs::members / 2] = {};
  for (std::uint32_t chunk = 0; chunk < signs.chunks; ++chunk) {
    __m256i lows[BitPlanes::count];
    __m256i highs[BitPlanes::count];
#pragma GCC unroll 4
    for (std::uint32_t plane = 0; plane < BitPlanes::count; ++plane) {
      const __m256i bits = load_twice(&rounded[chunk].planes[plane]);
      lows[plane] = keep_bits(bits, 15);
      highs[plane] = keep_bits(_mm256_srli_epi32(bits, 4), 15);
    }
    const ColumnBits* pair = &signs.at(group, chunk, 0);
    for (__m256i& sum : sums) {
      prefetch(pair, 2 * sizeof(ColumnBits) * Signs::members, 1);
      const __m256i low = keep_bits(load32(pair), 15);
      const __m256i high = keep_bits(_mm256_srli_epi32(load32(pair), 4), 15);
      __m256i bytes = _mm256_setzero_si256();  // At most 8 * 15 each.
#pragma GCC unroll 4
      for (int plane = 0; plane < int{BitPlanes::count}; ++plane) {
        const __m256i weighted = _mm256_slli_epi32(ones, plane);
        bytes = _mm256_add_epi8(bytes, _mm256_shuffle_epi8(weighted, _mm256_xor_si256(low, lows[plane])));
        bytes = _mm256_add_epi8(bytes, _mm256_shuffle_epi8(weighted, _mm256_xor_si256(high, highs[plane])));
      }
      sum = _mm256_add_epi32(sum, _mm256_sad_epu8(bytes, _mm256_setzero_si256()));
      pair += 2;
    }
  }
  SignDistances distances{};
  for (std::size_t member = 0; member < Signs::members; member += 2) {
    const __m256i both = _mm256_add_epi32(sums[member / 2], _mm256_srli_si256(sums[member / 2], 8));
    distances[member] = static_cast<std::uint32_t>(_mm256_extract_epi32(both, 0));
    distances[member + 1] = static_cast<std::uint32_t>(_mm256_extract_epi32(both, 4));
  }
  return distances;
}

}  // namespace ntx::detail::cpu::avx2
