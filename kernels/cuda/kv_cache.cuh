// Rotation, and the way of keys and values into the cache and out of it.
#pragma once

#include <cuda_fp16.h>

#include "ntx/device/cuda/operand.cuh"

namespace ntx::detail::cuda {

/// Four numbers of a head, which counts through a row's queries, keys and values. Zeros past the head's end.
inline __device__ float4 load_head(const Attention& op, unsigned row, unsigned head, unsigned column) {
  const AttentionShape& shape = op.shape;
  if (column >= shape.head_size) return {};
  const float* data = op.qkv.data + std::size_t{row} * op.qkv.stride + head * shape.head_size;
  const unsigned pairs = head < shape.heads + shape.kv_heads ? shape.rotated_pairs : 0;
  const bool adjacent = shape.pairing == RopePairing::adjacent;
  const auto number = [&](unsigned at) {
    const bool rotates = at < 2 * pairs;
    const bool second = adjacent ? at % 2 != 0 : at >= pairs;
    const unsigned distance = !rotates ? 0 : adjacent ? 1 : pairs;
    const unsigned pair = adjacent ? at / 2 : second ? at - pairs : at;
    const Rotation turn = rotates ? op.rotations[row * pairs + pair] : Rotation{1, 0};
    const float partner = data[second ? at - distance : at + distance];
    return fmaf(data[at], turn.cos, rotates ? partner * (second ? turn.sin : -turn.sin) : 0);
  };
  return {number(column), number(column + 1), number(column + 2), number(column + 3)};
}

/// A whole warp calls it, with consecutive columns.
inline __device__ void store_in_plane(const AttentionShape& shape, CachePlane plane, std::size_t head_start,
                                      unsigned column, float4 numbers) {
  const float largest = shape.cache_type == CacheType::f16 ? 65504 : CachePlane::largest_q8_0;
  const auto saturate = [largest](float number) {
    return fabsf(number) > largest ? copysignf(largest, number) : number;
  };
  numbers = {saturate(numbers.x), saturate(numbers.y), saturate(numbers.z), saturate(numbers.w)};
  const std::size_t index = head_start + column;
  const bool inside = column < shape.head_size;
  if (shape.cache_type == CacheType::f16) {
    if (inside)
      *reinterpret_cast<uint2*>(plane.halves() + index) = {pack_halves(numbers.x, numbers.y),
                                                           pack_halves(numbers.z, numbers.w)};
    return;
  }
  const auto [levels, scale] = quantize(numbers);
  if (inside) *reinterpret_cast<unsigned*>(plane.levels() + index) = levels;
  if (inside && column % Operand::group == 0)
    plane.scales(shape)[index / Operand::group] = {__half_as_ushort(__float2half_rn(scale))};
}

/// One warp stores a row's key and value for one KV head.
inline __device__ void store_cell(const Attention& op, unsigned row, unsigned kv_head, unsigned cell) {
  const AttentionShape& shape = op.shape;
  for (unsigned first = 0; first < shape.head_size; first += 4 * warp_size) {
    const unsigned column = first + 4 * lane_index();
    float4 key = load_head(op, row, shape.heads + kv_head, column);
    float4 value = load_head(op, row, shape.heads + shape.kv_heads + kv_head, column);
    // Other sequences' rows may multiply this value by zero, so a NaN moves to the key, which they mask.
    if (isnan(value.x) || isnan(value.y) || isnan(value.z) || isnan(value.w)) {
      key.x = nanf("");
      value = {};
    }
    store_in_plane(shape, op.keys, shape.cache_index(kv_head, cell), column, key);
    store_in_plane(shape, op.values, shape.cache_index(kv_head, cell), column, value);
  }
}

inline constexpr unsigned no_cell = ~0U;

/// Some cells' keys and values in shared memory, as halves, padded with zeros to heads of `Size`.
template <unsigned Size, unsigned Cells>
struct alignas(16) CellChunk {
  static constexpr unsigned stride = Size + 8;  // Keeps eight cells in different banks.

  Half keys[Cells][stride];
  Half values[Cells][stride];

  /// A warp fetches `Count` cells to the places from `first` on. Lane i has the number of the ith, or no_cell.
  template <CacheType Type, unsigned Count>
  __device__ void fetch(const Attention& op, unsigned kv_head, unsigned first, unsigned own_cell) {
    if constexpr (Type == CacheType::q8_0) {
      decode<Count>(op, kv_head, first, own_cell);
    } else if (op.shape.head_size % 8 == 0) {
      copy<Count, 8>(op, kv_head, first, own_cell);
    } else {
      copy<Count, 4>(op, kv_head, first, own_cell);
    }
  }

 private:
  template <unsigned Count, unsigned Width>
  __device__ void copy(const Attention& op, unsigned kv_head, unsigned first, unsigned own_cell) {
    constexpr unsigned pieces = Size / Width;
    static_assert(Count * pieces % warp_size == 0);
    const Half* const head_keys = op.keys.halves() + op.shape.cache_index(kv_head, 0);
    const Half* const head_values = op.values.halves() + op.shape.cache_index(kv_head, 0);
#pragma unroll(Width == 8 ? 8 : 1)
    for (unsigned turn = 0; turn < Count * pieces / warp_size; ++turn) {
      const unsigned piece = turn * warp_size + lane_index();
      const unsigned place = piece / pieces;
      const unsigned column = piece % pieces * Width;
      const unsigned cell = __shfl_sync(whole_warp, own_cell, static_cast<int>(place));
      const bool inside = cell != no_cell && column < op.shape.head_size;
      const unsigned index = inside ? cell * op.shape.head_size + column : 0;
      constexpr unsigned bytes = Width * sizeof(Half);
      copy_async<bytes>(&keys[first + place][column], head_keys + index, inside ? bytes : 0);
      copy_async<bytes>(&values[first + place][column], head_values + index, inside ? bytes : 0);
    }
  }

  struct Levels {
    uint4 words;
    Half scale;
  };

  static __device__ void widen(Half* to, const Levels& from) {
    const __half2 scale = __half2half2(__ushort_as_half(from.scale.bits));
    // A level's byte below 0x64 makes the half 1024 + 128 + level.
    const auto two = [&](unsigned word, unsigned selector) {
      const unsigned bits = __byte_perm(word ^ 0x80808080U, 0x64, selector);
      const __half2 biased = __half2_raw{static_cast<unsigned short>(bits), static_cast<unsigned short>(bits >> 16)};
      const __half2_raw pair = __hmul2(__hsub2(biased, __float2half2_rn(1152)), scale);
      return pair.x | unsigned{pair.y} << 16;
    };
    const auto [a, b, c, d] = from.words;
    reinterpret_cast<uint4*>(to)[0] = {two(a, 0x4140), two(a, 0x4342), two(b, 0x4140), two(b, 0x4342)};
    reinterpret_cast<uint4*>(to)[1] = {two(c, 0x4140), two(c, 0x4342), two(d, 0x4140), two(d, 0x4342)};
  }

  template <unsigned Count>
  __device__ void decode(const Attention& op, unsigned kv_head, unsigned first, unsigned own_cell) {
    constexpr unsigned pieces = Size / 16;
    constexpr unsigned turns = Count * pieces / warp_size;
    static_assert(Count * pieces % warp_size == 0);
    Levels loaded[turns][2] = {};
#pragma unroll
    for (unsigned turn = 0; turn < turns; ++turn) {
      const unsigned piece = turn * warp_size + lane_index();
      const unsigned cell = __shfl_sync(whole_warp, own_cell, static_cast<int>(piece / pieces));
      if (cell == no_cell || piece % pieces * 16 >= op.shape.head_size) continue;
      const std::size_t index = op.shape.cache_index(kv_head, cell) + piece % pieces * 16;
      const auto load = [&](CachePlane plane) {
        return Levels{*reinterpret_cast<const uint4*>(plane.levels() + index),
                      plane.scales(op.shape)[index / Operand::group]};
      };
      loaded[turn][0] = load(op.keys);
      loaded[turn][1] = load(op.values);
    }
#pragma unroll
    for (unsigned turn = 0; turn < turns; ++turn) {
      const unsigned piece = turn * warp_size + lane_index();
      widen(&keys[first + piece / pieces][piece % pieces * 16], loaded[turn][0]);
      widen(&values[first + piece / pieces][piece % pieces * 16], loaded[turn][1]);
    }
  }
};

}  // namespace ntx::detail::cuda
