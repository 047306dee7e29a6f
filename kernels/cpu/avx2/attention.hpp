// One window of attention, for AVX2. Widening F16 is slower than the FMA that follows, so up to four heads share each
// widened vector. A head's own sums are the same in any company.
#pragma once

#include <cmath>
#include <span>

#include "../instruction_set.hpp"
#include "float_math.hpp"

namespace ntx::detail::cpu::avx2 {

/// One head's scores, and later its weights, at the positions of a window.
struct alignas(32) Scores {
  float at[Window::positions];
};

/// Adds the products of `filled` values from `first` on.
template <int Heads, int Keys>
NTX_AVX2_INLINE void add_scores(const HeadState* heads, const Half* const* keys, std::size_t first, std::size_t filled,
                                __m256 (&sums)[Heads][Keys]) {
#pragma GCC unroll 8
  for (int k = 0; k < Keys; ++k) {
    const __m256 key = load_some(keys[k] + first, filled);
#pragma GCC unroll 4
    for (int h = 0; h < Heads; ++h)
      sums[h][k] = _mm256_fmadd_ps(_mm256_load_ps(&heads[h].query[first]), key, sums[h][k]);
  }
}

/// Scores eight positions from `position` on.
template <int Heads>
NTX_AVX2_INLINE void score(const Window& window, std::uint32_t position, const HeadState* heads, Scores* scores) {
  constexpr int keys_at_once = lanes / Heads;
  const std::size_t size = window.head_size;
  __m256 pairs[Heads][lanes / 2];
  for (std::uint32_t key = 0; key < lanes; key += keys_at_once) {
    const Half* const* keys = &window.keys[position + key];
    __m256 sums[Heads][keys_at_once] = {};
    std::size_t first = 0;
    for (; first + lanes <= size; first += lanes) add_scores(heads, keys, first, lanes, sums);
    if (first < size) add_scores(heads, keys, first, size - first, sums);
#pragma GCC unroll 4
    for (int h = 0; h < Heads; ++h) {
#pragma GCC unroll 4
      for (int k = 0; k < keys_at_once; k += 2) pairs[h][(key + k) / 2] = _mm256_hadd_ps(sums[h][k], sums[h][k + 1]);
    }
  }
  for (int h = 0; h < Heads; ++h) {
    const __m256 low = _mm256_hadd_ps(pairs[h][0], pairs[h][1]);
    const __m256 high = _mm256_hadd_ps(pairs[h][2], pairs[h][3]);
    _mm256_store_ps(scores[h].at + position,
                    _mm256_add_ps(_mm256_permute2f128_ps(low, high, 0x20), _mm256_permute2f128_ps(low, high, 0x31)));
  }
}

/// Turns scores into weights. Returns the factor by which the earlier weights shrink.
NTX_AVX2_INLINE float weigh(std::uint32_t count, Scores& scores, HeadState& head) {
  const __m256 old_top = _mm256_set1_ps(head.top_score);
  __m256 top = old_top;
  for (std::uint32_t i = 0; i < count; i += lanes) top = _mm256_max_ps(top, _mm256_load_ps(scores.at + i));
  top = largest_lane(top);

  __m256 total = _mm256_setzero_ps();
  for (std::uint32_t i = 0; i < count; i += lanes) {
    const __m256 weights = exp_of_negative(_mm256_sub_ps(_mm256_load_ps(scores.at + i), top));
    _mm256_store_ps(scores.at + i, weights);
    total = _mm256_add_ps(total, _mm256_and_ps(weights, _mm256_castsi256_ps(lanes_below(count - i))));
  }
  const float shrink = _mm256_cvtss_f32(exp_of_negative(_mm256_sub_ps(old_top, top)));
  head.top_score = _mm256_cvtss_f32(top);
  head.total_weight = std::fma(head.total_weight, shrink, sum_lanes(total));
  return shrink;
}

/// mix = mix * shrink + weights · values, for `Vectors` vectors from `first` on, each of which has `filled` values.
template <int Heads, int Vectors>
NTX_AVX2_INLINE void mix(const Window& window, const Scores* weights, const float* shrinks, std::size_t first,
                         std::size_t filled, HeadState* heads) {
  __m256 sums[Heads * Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Heads * Vectors; ++i) {
    const __m256 before = _mm256_load_ps(&heads[i % Heads].mix[first + i / Heads * lanes]);
    sums[i] = _mm256_mul_ps(before, _mm256_set1_ps(shrinks[i % Heads]));
  }
  for (std::size_t position = 0; position < window.count; ++position) {
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      const __m256 values = load_some(window.values[position] + first + v * lanes, filled);
#pragma GCC unroll 4
      for (int h = 0; h < Heads; ++h) {
        sums[v * Heads + h] = _mm256_fmadd_ps(_mm256_set1_ps(weights[h].at[position]), values, sums[v * Heads + h]);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < Heads * Vectors; ++i) _mm256_store_ps(&heads[i % Heads].mix[first + i / Heads * lanes], sums[i]);
}

template <int Heads>
NTX_AVX2 void attend_together(const Window& window, HeadState* heads) {
  Scores scores[Heads];
  for (std::uint32_t position = 0; position < window.count; position += lanes)
    score<Heads>(window, position, heads, scores);
  float shrinks[Heads];
  for (int h = 0; h < Heads; ++h) shrinks[h] = weigh(window.count, scores[h], heads[h]);

  constexpr int vectors = 8 / Heads;  // Eight chains of FMAs hide their latency.
  const std::size_t size = window.head_size;
  std::size_t first = 0;
  for (; first + vectors * lanes <= size; first += vectors * lanes) {
    mix<Heads, vectors>(window, scores, shrinks, first, lanes, heads);
  }
  for (; first < size; first += lanes) mix<Heads, 1>(window, scores, shrinks, first, size - first, heads);
}

inline void attend(const Window& window, std::span<HeadState> heads) {
  for (; heads.size() >= 4; heads = heads.subspan(4)) attend_together<4>(window, heads.data());
  if (heads.size() >= 2) attend_together<2>(window, heads.data());
  if (heads.size() % 2 == 1) attend_together<1>(window, &heads.back());
}

}  // namespace ntx::detail::cpu::avx2
