// Unpacks the stock formats' blocks into bytes for integer dot products, with wide loads.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "ntx/quant/sets.hpp"

namespace ntx::detail::cuda {

/// Sixteen bytes in registers.
struct Bytes16 {
  unsigned word[4];
};

/// Sixteen consecutive weights: scale * level + offset, with signed levels.
struct Run {
  Bytes16 levels;
  float scale;
  float offset;
};

/// The 32 weights that one thread unpacks: two runs, because 16 bytes of nibbles hold two.
struct Slice {
  Run low;
  Run high;
};

inline __device__ Bytes16 load_aligned(const void* address) {
  const uint4 bytes = __ldg(static_cast<const uint4*>(address));
  return {{bytes.x, bytes.y, bytes.z, bytes.w}};
}

/// For blocks that are only 2-byte aligned. It reads the enclosing 8-byte words, which lie inside the allocation.
inline __device__ Bytes16 load_unaligned(const void* address) {
  const unsigned skip = reinterpret_cast<std::uintptr_t>(address) % 8;
  const auto* words = reinterpret_cast<const uint2*>(static_cast<const char*>(address) - skip);
  const uint2 a = __ldg(words);
  const uint2 b = __ldg(words + 1);
  const uint2 c = __ldg(words + (skip != 0 ? 2 : 1));
  const bool late = skip >= 4;
  const unsigned window[5] = {late ? a.y : a.x, late ? b.x : a.y, late ? b.y : b.x, late ? c.x : b.y, late ? c.y : c.x};
  Bytes16 bytes;
  for (int i = 0; i < 4; ++i) bytes.word[i] = __funnelshift_r(window[i], window[i + 1], skip * 8);
  return bytes;
}

inline __device__ float load_half(const Half& half) { return to_float(Half{__ldg(&half.bits)}); }

/// Bits `shift` and up of each byte, under `mask`.
inline __device__ Bytes16 field(const Bytes16& bytes, int shift, unsigned mask) {
  Bytes16 out;
  for (int i = 0; i < 4; ++i) out.word[i] = bytes.word[i] >> shift & mask * 0x01010101U;
  return out;
}

/// Puts `top` above each byte's nibble.
inline __device__ void add_top_bits(Bytes16& levels, const Bytes16& top) {
  for (int i = 0; i < 4; ++i) levels.word[i] += top.word[i] * 16;
}

/// One byte for each of the low 16 bits.
inline __device__ Bytes16 spread_bits(unsigned bits) {
  Bytes16 out;
  for (int i = 0; i < 4; ++i) out.word[i] = (bits >> (4 * i) & 15) * 0x00204081U & 0x01010101U;
  return out;
}

inline __device__ Slice nibble_slice(const Bytes16& nibbles, float scale, float offset) {
  return {{field(nibbles, 0, 15), scale, offset}, {field(nibbles, 4, 15), scale, offset}};
}

template <class Block>
__device__ Slice five_bit_slice(const Block& block, float scale, float offset) {
  const auto* halves = reinterpret_cast<const std::uint16_t*>(block.fifth_bits);
  Slice slice = nibble_slice(load_unaligned(block.nibbles), scale, offset);
  add_top_bits(slice.low.levels, spread_bits(__ldg(halves)));
  add_top_bits(slice.high.levels, spread_bits(__ldg(halves + 1)));
  return slice;
}

/// The nibbles and scales of Q4_K and Q5_K. Slices 2p and 2p + 1 share groups 2p and 2p + 1.
template <class Block>
__device__ Slice k_slice(const Block& block, unsigned part) {
  const Bytes16 head = load_aligned(&block);
  const Bytes16 nibbles = load_aligned(block.nibbles + 16 * part);
  // Two groups' scales at a time, a byte each; likewise their minimums.
  const int shift = (part & 2) * 8;
  const unsigned first = head.word[1] >> shift;
  const unsigned second = head.word[2] >> shift;
  const unsigned third = head.word[3] >> shift;
  const unsigned scales = part < 4 ? first & 0x3f3f : (third & 0x0f0f) | (first >> 2 & 0x3030);
  const unsigned minimums = part < 4 ? second & 0x3f3f : (third >> 4 & 0x0f0f) | (second >> 2 & 0x3030);
  const float scale = to_float(Half{static_cast<std::uint16_t>(head.word[0])});
  const float min_scale = -to_float(Half{static_cast<std::uint16_t>(head.word[0] >> 16)});
  return {{field(nibbles, 0, 15), scale * (scales & 0xff), min_scale * (minimums & 0xff)},
          {field(nibbles, 4, 15), scale * (scales >> 8), min_scale * (minimums >> 8)}};
}

/// `unpack(block, part)` gives a block's slices, whose runs lie `gap` values apart.
template <class F>
struct Slicer;

template <class F>
concept Sliced = requires { Slicer<F>::gap; };

/// Where the low run of a row's slice starts.
template <Sliced F>
__device__ unsigned slice_column(unsigned slice) {
  constexpr unsigned runs = Slicer<F>::gap / 16;
  return slice / runs * 2 * Slicer<F>::gap + slice % runs * 16;
}

template <>
struct Slicer<quant::Q4_0> {
  static constexpr int gap = 16;
  static __device__ Slice unpack(const quant::Q4_0::Block& block, unsigned /*part*/) {
    const float scale = load_half(block.scale);
    return nibble_slice(load_unaligned(block.nibbles), scale, -8 * scale);
  }
};

template <>
struct Slicer<quant::Q4_1> {
  static constexpr int gap = 16;
  static __device__ Slice unpack(const quant::Q4_1::Block& block, unsigned /*part*/) {
    return nibble_slice(load_unaligned(block.nibbles), load_half(block.scale), load_half(block.offset));
  }
};

template <>
struct Slicer<quant::Q5_0> {
  static constexpr int gap = 16;
  static __device__ Slice unpack(const quant::Q5_0::Block& block, unsigned /*part*/) {
    const float scale = load_half(block.scale);
    return five_bit_slice(block, scale, -16 * scale);
  }
};

template <>
struct Slicer<quant::Q5_1> {
  static constexpr int gap = 16;
  static __device__ Slice unpack(const quant::Q5_1::Block& block, unsigned /*part*/) {
    return five_bit_slice(block, load_half(block.scale), load_half(block.offset));
  }
};

template <>
struct Slicer<quant::Q8_0> {
  static constexpr int gap = 16;
  static __device__ Slice unpack(const quant::Q8_0::Block& block, unsigned /*part*/) {
    const float scale = load_half(block.scale);
    return {{load_unaligned(block.levels), scale, 0}, {load_unaligned(block.levels + 16), scale, 0}};
  }
};

template <>
struct Slicer<quant::Q4_K> {
  static constexpr int gap = 32;
  static __device__ Slice unpack(const quant::Q4_K::Block& block, unsigned part) { return k_slice(block, part); }
};

template <>
struct Slicer<quant::Q5_K> {
  static constexpr int gap = 32;
  static __device__ Slice unpack(const quant::Q5_K::Block& block, unsigned part) {
    const Bytes16 fifth_bits = load_aligned(block.fifth_bits + part % 2 * 16);
    Slice slice = k_slice(block, part);
    add_top_bits(slice.low.levels, field(fifth_bits, part & 6, 1));
    add_top_bits(slice.high.levels, field(fifth_bits, part | 1, 1));
    return slice;
  }
};

template <>
struct Slicer<quant::Q6_K> {
  static constexpr int gap = 64;
  static __device__ Slice unpack(const quant::Q6_K::Block& block, unsigned part) {
    const Bytes16 nibbles = load_unaligned(block.nibbles + 16 * part);
    const Bytes16 top_bits = load_unaligned(block.top_bits + part / 4 * 32 + part % 2 * 16);
    const std::int8_t* group_scales = block.group_scales + part / 4 * 8 + part % 4;
    const float scale = load_half(block.scale);
    const float low = scale * __ldg(group_scales);
    const float high = scale * __ldg(group_scales + 4);
    Slice slice{{field(nibbles, 0, 15), low, -32 * low}, {field(nibbles, 4, 15), high, -32 * high}};
    add_top_bits(slice.low.levels, field(top_bits, part & 2, 3));
    add_top_bits(slice.high.levels, field(top_bits, (part & 2) + 4, 3));
    return slice;
  }
};

}  // namespace ntx::detail::cuda
