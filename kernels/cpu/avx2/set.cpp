// The inner loops for CPUs with AVX2, FMA and F16C.
#include <cpuid.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "../instruction_set.hpp"
#include "attention.hpp"
#include "delta_step.hpp"
#include "float_math.hpp"
#include "sign_distances.hpp"
#include "streams.hpp"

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

NTX_AVX2 void apply_glu(const Glu& glu, std::span<const float> gate, const float* up, float* out) {
  const std::size_t size = gate.size();
  const __m256 one = _mm256_set1_ps(1);
  const __m256 slope = _mm256_set1_ps(glu.slope);
  const __m256 cubic = _mm256_set1_ps(glu.cubic);
  const __m256 most = _mm256_set1_ps(glu.limit);
  const __m256 least = _mm256_set1_ps(-glu.limit);
  const __m256 offset = _mm256_set1_ps(glu.up_offset);
  for (std::size_t i = 0; i < size; i += lanes) {
    // Minimum and maximum give their second operand if either is NaN.
    const __m256 g = _mm256_min_ps(most, load_some(&gate[i], size - i));
    const __m256 u = _mm256_add_ps(_mm256_max_ps(least, _mm256_min_ps(most, load_some(up + i, size - i))), offset);
    // With e = exp(-|x|), which cannot overflow, the sigmoid is 1 / (1 + e) above zero and e / (1 + e) below.
    const __m256 x = _mm256_mul_ps(g, _mm256_fmadd_ps(_mm256_mul_ps(cubic, g), g, slope));
    const __m256 e = exp_of_negative(_mm256_or_ps(x, _mm256_set1_ps(-0.0F)));
    const __m256 sigmoid = _mm256_div_ps(_mm256_blendv_ps(one, e, x), _mm256_add_ps(one, e));
    store_some(out + i, size - i, _mm256_mul_ps(_mm256_mul_ps(g, sigmoid), u));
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

NTX_AVX2 void widen(std::span<const std::int8_t> levels, const Half* scales, Half* out) {
  for (std::size_t first = 0; first < levels.size(); first += Operand::group) {
    const __m256 scale = _mm256_set1_ps(_cvtsh_ss(scales[first / Operand::group].bits));
#pragma GCC unroll 4
    for (std::size_t i = 0; i < Operand::group; i += lanes) {
      const __m256i wide = _mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(&levels[first + i])));
      const __m128i halves = _mm256_cvtps_ph(_mm256_mul_ps(_mm256_cvtepi32_ps(wide), scale), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + first + i), halves);
    }
  }
}

/// Reads in the same pattern as a one-row product.
NTX_AVX2 std::uint64_t read(std::span<const std::byte> memory) {
  const std::size_t length = memory.size() / stream_count;
  __m256i seen = _mm256_setzero_si256();
  for (std::size_t offset = 0; offset < length; offset += line_bytes) {
#pragma GCC unroll 4
    for (std::size_t stream = 0; stream < stream_count; ++stream) {
      const std::byte* const line = &memory[stream * length + offset];
      prefetch(line, prefetch_distance, line_bytes);
      seen = _mm256_or_si256(seen, _mm256_or_si256(load32(line), load32(line + 32)));
    }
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
    .apply_glu = avx2::apply_glu,
    .narrow = avx2::narrow,
    .widen = avx2::widen,
    .attend = avx2::attend,
    .delta_step = avx2::delta_step,
    .sign_distances = avx2::sign_distances,
    .read = avx2::read,
};

}  // namespace ntx::detail::cpu
