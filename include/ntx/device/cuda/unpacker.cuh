// What an unpacker is, and its tools. It turns blocks, which lie in shared memory as the file has them, into signed
// bytes.
//
// A block is groups of 32 weights, a group is two halves, and a half is four words of four levels. A weight is
// scale * level + offset. Where each half has an offset of its own, that is a second scale times a whole number.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace ntx::detail::cuda {

template <unsigned Count>
struct alignas(4 * Count) Words {
  unsigned word[Count];
};

/// A place in shared memory. Its parts are kept apart, so that constant offsets cost no instructions.
struct SharedBytes {
  const std::byte* aligned;  ///< To 16 bytes.
  unsigned skip = 0;
  unsigned offset = 0;

  __device__ SharedBytes operator+(unsigned bytes) const { return {aligned, skip, offset + bytes}; }

  template <class T>
  __device__ const T& view() const {
    return *reinterpret_cast<const T*>(aligned + skip + offset);
  }
  template <class T>
  __device__ T read() const {
    return view<T>();
  }

  /// `Count` words after the first `first`, of a place that is aligned to `Alignment`.
  template <unsigned Count, unsigned Alignment>
  __device__ Words<Count> words(unsigned first) const {
    Words<Count> out;
    if constexpr (Alignment == 16) {
      out = (*this + 4 * first).template read<Words<Count>>();
    } else if constexpr (Alignment == 8 && Count > 1) {
      for (unsigned i = 0; i < Count; i += 2) {
        const auto two = (*this + 4 * (first + i)).template read<Words<2>>();
        out.word[i] = two.word[0];
        out.word[i + 1] = two.word[1];
      }
    } else if constexpr (Alignment >= 4) {
      for (unsigned i = 0; i < Count; ++i) out.word[i] = (*this + 4 * (first + i)).template read<unsigned>();
    } else {
      const unsigned start = skip + (offset & (4 - Alignment));
      const auto* around = reinterpret_cast<const unsigned*>(aligned + (start & ~3U) + (offset & ~3U)) + first;
      for (unsigned i = 0; i < Count; ++i) out.word[i] = __funnelshift_r(around[i], around[i + 1], start * 8);
    }
    return out;
  }
};

/// Moves `Bits` bits of each byte from bit `from` to bit `to`, and clears the others.
template <unsigned Bits>
__device__ unsigned field(unsigned word, unsigned from, unsigned to) {
  return __funnelshift_r(word, word, from - to) & ((1U << Bits) - 1) * 0x01010101U << to;
}

/// Each of the low four nibbles of `choices` picks one of eight bytes. 8 + n spreads the sign of byte n.
inline __device__ unsigned pick_bytes(std::uint64_t bytes, unsigned choices) {
  unsigned picked;
  asm("prmt.b32 %0, %1, %2, %3;"
      : "=r"(picked)
      : "r"(static_cast<unsigned>(bytes)), "r"(static_cast<unsigned>(bytes >> 32)), "r"(choices));
  return picked;
}

template <class Byte>
__device__ float byte_to_float(unsigned word, unsigned index) {
  const unsigned value = pick_bytes(word, std::is_signed_v<Byte> ? index * 0x1111 + 0x8880 : index + 0x4440);
  return static_cast<float>(static_cast<int>(value));
}

/// Adds the products of four signed bytes.
inline __device__ int add_dot(int sum, unsigned left, unsigned right) {
  return __dp4a(static_cast<int>(left), static_cast<int>(right), sum);
}

/// Likewise, but those on the left have no sign.
inline __device__ int add_unsigned_dot(int sum, unsigned left, unsigned right) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right));
  return sum;
}

/// Levels that count from the middle of their range are moved to the top of their bytes, where flipping these bits
/// makes them signed. The scale makes up for the move.
inline constexpr unsigned sign_bits = 0x80808080U;

/// Group `lead + twin * twin_distance` of a block. Twins share bytes or lie side by side, and naming them so lets the
/// compiler unpack what they share once.
struct GroupIndex {
  unsigned lead;
  unsigned twin;
};

/// A format with an integer product has these constants, and:
///   levels<Count>(block, group, half, first)  `Count` words, after the first `first`
///   scale(block, group, half, unit)           times `unit`, a power of two
///   offset(block, group)                      if it `has_offset`
///   minimum(block, group, half)               if it has an offset for each half instead: from 0 to 127
///   minimum_scale(block, unit)                which makes that the offset
/// If its levels come cheaper in another order, it may add, for one row:
///   arrange(activations)                      puts a group's in that order
///   dot(block, group, activations, sum)       the product with those, which add up to `sum`
/// It sets `scales_by_powers` if its scales are powers of two, which may be any that a float holds.
template <class F>
struct Unpacker;

template <class F>
concept Unpacked = requires { Unpacker<F>::alignment; };

template <class F>
concept HasMinimums = requires(SharedBytes block) { Unpacker<F>::minimum_scale(block, 1.0F); };

template <class F>
concept HasGroupDot = requires { Unpacker<F>::arrange; };

template <class F>
concept ScalesByPowers = Unpacker<F>::scales_by_powers;

}  // namespace ntx::detail::cuda
