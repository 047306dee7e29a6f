// Partial vectors and the exponential, for AVX2.
#pragma once

#include <numbers>

#include "ntx/core/half.hpp"
#include "simd.hpp"

namespace ntx::detail::cpu::avx2 {

/// All ones in the lanes below `count`.
NTX_AVX2_INLINE __m256i lanes_below(std::ptrdiff_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/// Up to eight of the `left` values that remain, padded with zeros.
NTX_AVX2_INLINE __m256 load_some(const float* values, std::size_t left) {
  return left >= lanes ? _mm256_loadu_ps(values) : _mm256_maskload_ps(values, lanes_below(left));
}

/// `left` is even.
NTX_AVX2_INLINE __m256 load_some(const Half* values, std::size_t left) {
  if (left >= lanes) return _mm256_cvtph_ps(load16(values));
  const __m128i pairs = _mm256_castsi256_si128(lanes_below(left / 2));
  return _mm256_cvtph_ps(_mm_maskload_epi32(reinterpret_cast<const int*>(values), pairs));
}

NTX_AVX2_INLINE void store_some(float* out, std::size_t left, __m256 values) {
  if (left >= lanes) {
    _mm256_storeu_ps(out, values);
  } else {
    _mm256_maskstore_ps(out, lanes_below(left), values);
  }
}

/// In every lane.
NTX_AVX2_INLINE __m256 largest_lane(__m256 values) {
  values = _mm256_max_ps(values, _mm256_permute2f128_ps(values, values, 1));
  values = _mm256_max_ps(values, _mm256_permute_ps(values, _MM_SHUFFLE(1, 0, 3, 2)));
  return _mm256_max_ps(values, _mm256_permute_ps(values, _MM_SHUFFLE(2, 3, 0, 1)));
}

/// e^x for x <= 0, as 2^n * e^r with |r| <= ln(2) / 2, where Taylor's series to r^7 is as good as a float. Keeps NaN,
/// and gives zero where the result would be so small that products with it turn subnormal, and slow.
NTX_AVX2_INLINE __m256 exp_of_negative(__m256 x) {
  constexpr float ln2_high = std::numbers::ln2_v<float>;
  constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
  const __m256 n = _mm256_round_ps(_mm256_mul_ps(x, _mm256_set1_ps(std::numbers::log2e_v<float>)),
                                   _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  const __m256 r = _mm256_fnmadd_ps(n, _mm256_set1_ps(ln2_low), _mm256_fnmadd_ps(n, _mm256_set1_ps(ln2_high), x));
  constexpr float coefficients[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
  __m256 series = _mm256_set1_ps(1.0F / 5040);
#pragma GCC unroll 7
  for (const float coefficient : coefficients) series = _mm256_fmadd_ps(series, r, _mm256_set1_ps(coefficient));
  const __m256i power = _mm256_slli_epi32(_mm256_add_epi32(_mm256_cvtps_epi32(n), _mm256_set1_epi32(127)), 23);
  const __m256 negligible = _mm256_cmp_ps(x, _mm256_set1_ps(-70), _CMP_LT_OQ);
  return _mm256_andnot_ps(negligible, _mm256_mul_ps(series, _mm256_castsi256_ps(power)));
}

}  // namespace ntx::detail::cpu::avx2
