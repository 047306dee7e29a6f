// The inner loops for CPUs with AVX2, FMA and F16C.
#include <cpuid.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "../instruction_set.hpp"
#include "simd.hpp"

namespace ntx::detail::cpu {
namespace avx2 {
namespace {

bool supported() {
  __builtin_cpu_init();
  // Older compilers have no name for F16C in __builtin_cpu_supports.
  unsigned unused = 0;
  unsigned features = 0;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __get_cpuid(1, &unused, &unused, &features, &unused) != 0 && (features & bit_F16C) != 0;
}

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

/// Compares bits, since as an integer a NaN is larger than any number.
NTX_AVX2_INLINE float largest_magnitude(const float* group) {
  __m256i bits = _mm256_setzero_si256();
#pragma GCC unroll 4
  for (std::uint32_t i = 0; i < Operand::group; i += lanes) {
    bits = _mm256_max_epi32(bits, _mm256_and_si256(load32(group + i), _mm256_set1_epi32(INT32_MAX)));
  }
  __m128i four = _mm_max_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
  four = _mm_max_epi32(four, _mm_unpackhi_epi64(four, four));
  return std::bit_cast<float>(std::max(_mm_cvtsi128_si32(four), _mm_extract_epi32(four, 1)));
}

/// A group's 32 levels, in their natural order.
NTX_AVX2_INLINE __m256i group_levels(const float* group, float scale) {
  __m256i words[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    words[i] = _mm256_cvtps_epi32(_mm256_div_ps(_mm256_loadu_ps(group + i * lanes), _mm256_set1_ps(scale)));
  }
  const __m256i bytes =
      _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]), _mm256_packs_epi32(words[2], words[3]));
  return _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/// Writes the levels in the order that levels.hpp describes.
NTX_AVX2 void quantize(std::span<const float> values, Strip& strip) {
  __m256i groups[Strip::groups];
  for (std::uint32_t group = 0; group < Strip::groups; ++group) {
    const std::size_t first = group * Operand::group;
    const float scale = strip.scales[group] = first < values.size() ? largest_magnitude(&values[first]) / 127 : 0;
    groups[group] = std::isnormal(scale) ? group_levels(&values[first], scale) : _mm256_setzero_si256();
  }
  transpose_halves(groups);
  transpose_halves(groups + 4);

  auto* const out = reinterpret_cast<__m256i*>(strip.levels);
  __m256i first_half = _mm256_setzero_si256();
  __m256i second_half = _mm256_setzero_si256();
  for (int j = 0; j < 4; ++j) {
    out[j] = _mm256_permute2x128_si256(groups[j], groups[j + 4], 0x20);
    out[j + 4] = _mm256_permute2x128_si256(groups[j], groups[j + 4], 0x31);
    first_half = _mm256_add_epi16(first_half, _mm256_maddubs_epi16(_mm256_set1_epi8(1), out[j]));
    second_half = _mm256_add_epi16(second_half, _mm256_maddubs_epi16(_mm256_set1_epi8(1), out[j + 4]));
  }
  first_half = _mm256_madd_epi16(first_half, _mm256_set1_epi16(1));
  second_half = _mm256_madd_epi16(second_half, _mm256_set1_epi16(1));
  _mm256_store_ps(strip.sums, _mm256_cvtepi32_ps(_mm256_add_epi32(first_half, second_half)));
  _mm256_store_si256(reinterpret_cast<__m256i*>(strip.half_sums),
                     _mm256_blend_epi16(first_half, _mm256_slli_epi32(second_half, 16), 0xaa));
}

NTX_AVX2 void normalize(std::span<const float> in, const float* weight, float epsilon, float* out) {
  const std::size_t size = in.size();
  __m256 squares = _mm256_setzero_ps();
  for (std::size_t i = 0; i < size; i += lanes) {
    const __m256 values = load_some(&in[i], size - i);
    squares = _mm256_fmadd_ps(values, values, squares);
  }
  const __m256 scale = _mm256_set1_ps(1 / std::sqrt(sum_lanes(squares) / static_cast<float>(size) + epsilon));
  for (std::size_t i = 0; i < size; i += lanes) {
    const __m256 scaled = _mm256_mul_ps(load_some(&in[i], size - i), scale);
    store_some(out + i, size - i, _mm256_mul_ps(scaled, load_some(weight + i, size - i)));
  }
}

NTX_AVX2 void swiglu(std::span<const float> gate, const float* up, float* out) {
  const std::size_t size = gate.size();
  const __m256 one = _mm256_set1_ps(1);
  for (std::size_t i = 0; i < size; i += lanes) {
    // With e = exp(-|x|), which cannot overflow, the sigmoid is 1 / (1 + e) above zero and e / (1 + e) below.
    const __m256 x = load_some(&gate[i], size - i);
    const __m256 e = exp_of_negative(_mm256_or_ps(x, _mm256_set1_ps(-0.0F)));
    const __m256 sigmoid = _mm256_div_ps(_mm256_blendv_ps(one, e, x), _mm256_add_ps(one, e));
    store_some(out + i, size - i, _mm256_mul_ps(_mm256_mul_ps(x, sigmoid), load_some(up + i, size - i)));
  }
}

NTX_AVX2 void narrow(std::span<const float> in, Half* out) {
  for (std::size_t i = 0; i < in.size(); i += lanes) {
    // Minimum and maximum give their second operand if either is NaN.
    const __m256 capped = _mm256_min_ps(_mm256_set1_ps(largest_half), load_some(&in[i], in.size() - i));
    const __m256 bounded = _mm256_max_ps(_mm256_set1_ps(-largest_half), capped);
    const __m128i halves = _mm256_cvtps_ph(bounded, _MM_FROUND_TO_NEAREST_INT);
    std::memcpy(out + i, &halves, std::min<std::size_t>(lanes, in.size() - i) * sizeof(Half));
  }
}

/// The query's products with eight keys.
NTX_AVX2_INLINE __m256 score_keys(const float* query, const Half* const* keys, std::size_t size) {
  __m256 sums[lanes] = {};
  std::size_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    const __m256 part = _mm256_load_ps(query + i);
#pragma GCC unroll 8
    for (std::uint32_t k = 0; k < lanes; ++k) sums[k] = _mm256_fmadd_ps(part, load_some(keys[k] + i, lanes), sums[k]);
  }
  if (i < size) {
    const __m256 part = _mm256_load_ps(query + i);
#pragma GCC unroll 8
    for (std::uint32_t k = 0; k < lanes; ++k)
      sums[k] = _mm256_fmadd_ps(part, load_some(keys[k] + i, size - i), sums[k]);
  }
  const __m256 low = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
  const __m256 high = _mm256_hadd_ps(_mm256_hadd_ps(sums[4], sums[5]), _mm256_hadd_ps(sums[6], sums[7]));
  return _mm256_add_ps(_mm256_permute2f128_ps(low, high, 0x20), _mm256_permute2f128_ps(low, high, 0x31));
}

/// mix = mix * shrink + weights · values, for `Vectors` vectors from `first` on, each of which has `filled` values.
template <int Vectors>
NTX_AVX2_INLINE void mix_values(const Window& window, const float* weights, __m256 shrink, std::size_t first,
                                std::size_t filled, float* mix) {
  __m256 sums[Vectors];
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) sums[v] = _mm256_mul_ps(_mm256_load_ps(mix + first + v * lanes), shrink);
  for (std::uint32_t position = 0; position < window.count; ++position) {
    const __m256 weight = _mm256_set1_ps(weights[position]);
    const Half* const values = window.values[position] + first;
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) sums[v] = _mm256_fmadd_ps(weight, load_some(values + v * lanes, filled), sums[v]);
  }
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) _mm256_store_ps(mix + first + v * lanes, sums[v]);
}

NTX_AVX2 void attend(const Window& window, HeadState& head) {
  const std::size_t size = window.head_size;
  alignas(32) float weights[Window::positions];
  __m256 top = _mm256_set1_ps(head.top_score);
  for (std::uint32_t first = 0; first < window.count; first += lanes) {
    const __m256 scores = score_keys(head.query.data(), &window.keys[first], size);
    _mm256_store_ps(weights + first, scores);
    top = _mm256_max_ps(top, scores);
  }
  top = largest_lane(top);

  __m256 total = _mm256_setzero_ps();
  for (std::uint32_t first = 0; first < window.count; first += lanes) {
    const __m256 all = exp_of_negative(_mm256_sub_ps(_mm256_load_ps(weights + first), top));
    _mm256_store_ps(weights + first, all);
    total = _mm256_add_ps(total, _mm256_and_ps(all, _mm256_castsi256_ps(lanes_below(window.count - first))));
  }
  const __m256 shrink = exp_of_negative(_mm256_sub_ps(_mm256_set1_ps(head.top_score), top));
  head.top_score = _mm256_cvtss_f32(top);
  head.total_weight = std::fma(head.total_weight, _mm256_cvtss_f32(shrink), sum_lanes(total));

  float* const mix = head.mix.data();
  std::size_t first = 0;
  for (; first + 8 * lanes <= size; first += 8 * lanes) mix_values<8>(window, weights, shrink, first, lanes, mix);
  for (; first + 4 * lanes <= size; first += 4 * lanes) mix_values<4>(window, weights, shrink, first, lanes, mix);
  for (; first < size; first += lanes) mix_values<1>(window, weights, shrink, first, size - first, mix);
}

NTX_AVX2 std::uint64_t read(std::span<const std::byte> memory) {
  __m256i seen = _mm256_setzero_si256();
  for (std::size_t first = 0; first < memory.size(); first += line_bytes) {
    prefetch(memory.data(), first + prefetch_distance, line_bytes);
    seen = _mm256_or_si256(seen, _mm256_or_si256(load32(&memory[first]), load32(&memory[first + 32])));
  }
  return static_cast<std::uint32_t>(_mm256_movemask_epi8(seen));
}

}  // namespace
}  // namespace avx2

constinit const InstructionSet avx2_set{
    .option = "avx2",
    .name = "AVX2",
    .supported = avx2::supported,
    .multiply = &CpuKernel::avx2,
    .quantize = avx2::quantize,
    .normalize = avx2::normalize,
    .swiglu = avx2::swiglu,
    .narrow = avx2::narrow,
    .attend = avx2::attend,
    .read = avx2::read,
};

}  // namespace ntx::detail::cpu
