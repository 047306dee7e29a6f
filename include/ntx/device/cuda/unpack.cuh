// The stock formats' unpackers, and a group of weights in any of them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ntx/device/cuda/codebook.cuh"
#include "ntx/device/cuda/unpacker.cuh"
#include "ntx/quant/sets.hpp"

namespace ntx::detail::cuda {

/// Q4_0, Q4_1, Q5_0 and Q5_1.
template <class Block>
struct NibbleUnpacker {
  static constexpr bool has_offset = requires(Block block) { block.offset; };
  static constexpr unsigned bits = requires(Block block) { block.fifth_bits; } ? 5 : 4;
  static constexpr unsigned alignment = has_offset ? 4 : 2;
  static constexpr bool scales_halves = false;
  static constexpr unsigned twin_distance = 1;
  static constexpr unsigned lift = has_offset ? 0 : 8 - bits;

  template <unsigned Count>
  static __device__ Words<Count> levels(SharedBytes block, GroupIndex /*group*/, unsigned half, unsigned first) {
    Words<Count> out = (block + offsetof(Block, nibbles)).template words<Count, alignment>(first);
    for (unsigned i = 0; i < Count; ++i) {
      out.word[i] = field<4>(out.word[i], 4 * half, lift);
      if constexpr (bits == 5) {
        const unsigned fifths = (block + offsetof(Block, fifth_bits) + 2 * half).template read<std::uint16_t>();
        // The product puts bit n of four into byte n.
        out.word[i] |= (fifths >> 4 * (first + i) & 15) * (0x00204081U << (lift + 4)) & 0x01010101U << (lift + 4);
      }
      if constexpr (!has_offset) out.word[i] ^= sign_bits;
    }
    return out;
  }
  static __device__ float scale(SharedBytes block, GroupIndex /*group*/, unsigned /*half*/, float unit) {
    return to_float(block.read<Half>()) * (unit / (1 << lift));
  }
  static __device__ float offset(SharedBytes block, GroupIndex /*group*/) {
    return to_float((block + offsetof(Block, offset)).template read<Half>());
  }
};

/// Q4_K and Q5_K.
template <class Block>
struct KUnpacker {
  static constexpr bool has_offset = true;
  static constexpr unsigned alignment = 16;
  static constexpr bool scales_halves = false;
  static constexpr unsigned twin_distance = 1;

  template <unsigned Count>
  static __device__ Words<Count> levels(SharedBytes block, GroupIndex group, unsigned half, unsigned first) {
    Words<Count> out =
        (block + offsetof(Block, nibbles) + 16 * group.lead + 16 * half).template words<Count, alignment>(first);
    for (unsigned& word : out.word) word = field<4>(word, 4 * group.twin, 0);
    if constexpr (requires(Block b) { b.fifth_bits; }) {
      const auto fifths = (block + offsetof(Block, fifth_bits) + 16 * half).template words<Count, alignment>(first);
      for (unsigned i = 0; i < Count; ++i) out.word[i] |= field<1>(fifths.word[i], group.lead + group.twin, 4);
    }
    return out;
  }
  static __device__ float scale(SharedBytes block, GroupIndex group, unsigned /*half*/, float unit) {
    return factor(block, group, 0, unit);
  }
  static __device__ float offset(SharedBytes block, GroupIndex group) { return factor(block, group, 1, -1); }

 private:
  /// The block's scale times the group's (`which` = 0), or the same for the minimums (1).
  static __device__ float factor(SharedBytes block, GroupIndex group, unsigned which, float unit) {
    const auto head = block.read<Words<4>>();
    const unsigned early = head.word[1 + which];
    const unsigned four =
        group.lead < 4 ? early & 0x3f3f3f3f : (head.word[3] >> 4 * which & 0x0f0f0f0f) | (early >> 2 & 0x30303030);
    return to_float(Half{static_cast<std::uint16_t>(head.word[0] >> 16 * which)}) * unit *
           byte_to_float<std::uint8_t>(four, group.lead % 4 + group.twin);
  }
};

template <>
struct Unpacker<quant::Q4_0> : NibbleUnpacker<quant::Q4_0::Block> {};
template <>
struct Unpacker<quant::Q4_1> : NibbleUnpacker<quant::Q4_1::Block> {};
template <>
struct Unpacker<quant::Q5_0> : NibbleUnpacker<quant::Q5_0::Block> {};
template <>
struct Unpacker<quant::Q5_1> : NibbleUnpacker<quant::Q5_1::Block> {};
template <>
struct Unpacker<quant::Q4_K> : KUnpacker<quant::Q4_K::Block> {
  static __device__ void arrange(Words<4> (& /*activations*/)[2]) {}
  /// High nibbles stay where they are, and their sum is shifted instead.
  static __device__ int dot(SharedBytes block, GroupIndex group, const Words<4> (&activations)[2], int /*sum*/) {
    int total = 0;
#pragma unroll
    for (unsigned half = 0; half < 2; ++half) {
      const Words<4> both =
          (block + offsetof(quant::Q4_K::Block, nibbles) + 16 * group.lead + 16 * half).words<4, alignment>(0);
      for (unsigned i = 0; i < 4; ++i)
        total = add_unsigned_dot(total, both.word[i] & 0x0f0f0f0fU << 4 * group.twin, activations[half].word[i]);
    }
    return total >> 4 * group.twin;
  }
};
template <>
struct Unpacker<quant::Q5_K> : KUnpacker<quant::Q5_K::Block> {};

template <>
struct Unpacker<quant::Q8_0> {
  using Block = quant::Q8_0::Block;
  static constexpr bool has_offset = false;
  static constexpr unsigned alignment = 2;
  static constexpr bool scales_halves = false;
  static constexpr unsigned twin_distance = 1;

  template <unsigned Count>
  static __device__ Words<Count> levels(SharedBytes block, GroupIndex /*group*/, unsigned half, unsigned first) {
    return (block + offsetof(Block, levels) + 16 * half).words<Count, alignment>(first);
  }
  static __device__ float scale(SharedBytes block, GroupIndex /*group*/, unsigned /*half*/, float unit) {
    return to_float(block.read<Half>()) * unit;
  }
};

/// The bit pairs of Q2_K or Q3_K, moved to bit `to` of their bytes.
template <class Block, unsigned Count, unsigned Alignment>
__device__ Words<Count> bit_pairs(SharedBytes block, GroupIndex group, unsigned half, unsigned first, unsigned to) {
  Words<Count> out =
      (block + offsetof(Block, bit_pairs)).template words<Count, Alignment>(group.lead / 4 * 8 + 4 * half + first);
  for (unsigned& word : out.word) word = field<2>(word, group.lead % 4 * 2 + 2 * group.twin, to);
  return out;
}

/// A half's scale is multiplied into its levels, which stay below 46. That leaves one scale for the whole group.
template <>
struct Unpacker<quant::Q2_K> {
  using Block = quant::Q2_K::Block;
  static constexpr bool has_offset = false;
  static constexpr unsigned alignment = 4;
  static constexpr bool scales_halves = false;
  static constexpr unsigned twin_distance = 1;

  template <unsigned Count>
  static __device__ Words<Count> levels(SharedBytes block, GroupIndex group, unsigned half, unsigned first) {
    Words<Count> out = bit_pairs<Block, Count, alignment>(block, group, half, first, 0);
    for (unsigned& word : out.word) word *= factor(block, group, half, 0);
    return out;
  }
  static __device__ float scale(SharedBytes block, GroupIndex /*group*/, unsigned /*half*/, float unit) {
    return to_float((block + offsetof(Block, scale)).read<Half>()) * unit;
  }
  static __device__ unsigned minimum(SharedBytes block, GroupIndex group, unsigned half) {
    return factor(block, group, half, 1);
  }
  static __device__ float minimum_scale(SharedBytes block, float unit) {
    return to_float((block + offsetof(Block, min_scale)).read<Half>()) * -unit;
  }

 private:
  /// A half's scale (`which` = 0) or its minimum (1).
  static __device__ unsigned factor(SharedBytes block, GroupIndex group, unsigned half, unsigned which) {
    const unsigned four = (block + offsetof(Block, groups) + 2 * group.lead).read<unsigned>();
    return pick_bytes(field<4>(four, 4 * which, 0), 0x4440 + 2 * group.twin + half);
  }
};

template <>
struct Unpacker<quant::Q3_K> {
  using Block = quant::Q3_K::Block;
  static constexpr bool has_offset = false;
  static constexpr unsigned alignment = 2;
  static constexpr bool scales_halves = true;
  static constexpr unsigned twin_distance = 1;

  template <unsigned Count>
  static __device__ Words<Count> levels(SharedBytes block, GroupIndex group, unsigned half, unsigned first) {
    Words<Count> out = bit_pairs<Block, Count, alignment>(block, group, half, first, 5);
    const auto thirds = (block + offsetof(Block, third_bits)).words<Count, alignment>(4 * half + first);
    for (unsigned i = 0; i < Count; ++i) out.word[i] |= field<1>(~thirds.word[i], group.lead + group.twin, 7);
    return out;
  }
  static __device__ float scale(SharedBytes block, GroupIndex group, unsigned half, float unit) {
    // The twins' four scales are put together at once, and like the levels at the top of their bytes.
    const unsigned nibbles = (block + offsetof(Block, group_nibbles)).words<1, alignment>(group.lead / 2 % 2).word[0];
    const unsigned tops = (block + offsetof(Block, group_top_bits)).words<1, alignment>(0).word[0];
    const unsigned four = (field<4>(nibbles, group.lead / 4 * 4, 2) | field<2>(tops, group.lead, 6)) ^ sign_bits;
    return to_float((block + offsetof(Block, scale)).read<Half>()) * (unit / (32 * 4)) *
           byte_to_float<std::int8_t>(four, 2 * group.twin + half);
  }
};

template <>
struct Unpacker<quant::Q6_K> {
  using Block = quant::Q6_K::Block;
  static constexpr bool has_offset = false;
  static constexpr unsigned alignment = 2;
  static constexpr bool scales_halves = true;
  static constexpr unsigned twin_distance = 2;

  template <unsigned Count>
  static __device__ Words<Count> levels(SharedBytes block, GroupIndex group, unsigned half, unsigned first) {
    Words<Count> out = block.words<Count, alignment>(group.lead / 4 * 16 + group.lead % 2 * 8 + 4 * half + first);
    const auto tops =
        (block + offsetof(Block, top_bits)).words<Count, alignment>(group.lead / 4 * 8 + 4 * half + first);
    for (unsigned i = 0; i < Count; ++i) {
      out.word[i] =
          (field<4>(out.word[i], 4 * group.twin, 2) | field<2>(tops.word[i], group.lead % 2 * 2 + 4 * group.twin, 6)) ^
          sign_bits;
    }
    return out;
  }
  static __device__ float scale(SharedBytes block, GroupIndex group, unsigned half, float unit) {
    const unsigned two =
        (block + offsetof(Block, group_scales) + 2 * group.lead + 4 * group.twin).read<std::uint16_t>();
    return to_float((block + offsetof(Block, scale)).read<Half>()) * (unit / 4) * byte_to_float<std::int8_t>(two, half);
  }
};

/// The IQ4 levels of the low four of `nibbles`. `flipped` is the same with each nibble's top bit inverted.
///
/// As an unsigned byte, a negative level lies above 128 and a positive one below. Two tables hold those distances,
/// which have no sign bit, so the table that a nibble is not meant for gives zero.
inline __device__ unsigned look_up_four(unsigned nibbles, unsigned flipped) {
  constexpr std::uint64_t middle = 0x80808080'80808080U;
  return sign_bits + pick_bytes(iq4_negative_levels - middle, nibbles) -
         pick_bytes(middle - iq4_positive_levels, flipped);
}

/// IQ4_NL and IQ4_XS.
template <class Block, unsigned Alignment>
struct TableUnpacker {
  static constexpr bool has_offset = false;
  static constexpr unsigned alignment = Alignment;
  static constexpr bool scales_halves = false;
  static constexpr unsigned twin_distance = 1;
  static constexpr bool has_groups = requires(Block block) { block.group_nibbles; };

  template <unsigned Count>
  static __device__ Words<Count> levels(SharedBytes block, GroupIndex group, unsigned half, unsigned first) {
    const unsigned start = has_groups ? 16 * group.lead + 16 * group.twin : 0;
    Words<Count> out = (block + offsetof(Block, nibbles) + start).template words<Count, alignment>(first);
    for (unsigned& word : out.word) {
      // Both halves do the same look-ups, which the compiler shares.
      const unsigned flipped = word ^ 0x88888888U;
      word = __byte_perm(look_up_four(word, flipped), look_up_four(word >> 16, flipped >> 16), 0x6420 + 0x1111 * half);
    }
    return out;
  }
  static __device__ float scale(SharedBytes block, GroupIndex group, unsigned /*half*/, float unit) {
    if constexpr (has_groups) {
      const auto head = block.read<Words<2>>();
      const unsigned nibble = head.word[1] >> 4 * group.lead >> 4 * group.twin & 15;
      const unsigned top = head.word[0] >> 2 * group.lead >> (12 + 2 * group.twin) & 48;
      return to_float(Half{static_cast<std::uint16_t>(head.word[0])}) * unit *
             static_cast<float>(static_cast<int>(nibble | top) - 32);
    } else {
      return to_float(block.read<Half>()) * unit;
    }
  }
};

template <>
struct Unpacker<quant::IQ4_NL> : TableUnpacker<quant::IQ4_NL::Block, 2> {};
template <>
struct Unpacker<quant::IQ4_XS> : TableUnpacker<quant::IQ4_XS::Block, 8> {};

template <>
struct Unpacker<quant::MXFP4> {
  using Block = quant::MXFP4::Block;
  static constexpr bool has_offset = false;
  static constexpr unsigned alignment = 1;
  static constexpr bool scales_halves = false;
  static constexpr bool scales_by_powers = true;
  static constexpr unsigned twin_distance = 1;

  template <unsigned Count>
  static __device__ Words<Count> levels(SharedBytes block, GroupIndex /*group*/, unsigned half, unsigned first) {
    Words<Count> out = (block + offsetof(Block, nibbles)).words<Count, alignment>(first);
    const auto signed_four = [](unsigned nibbles) {
      return (sign_bits + positives(nibbles) - negatives(nibbles)) ^ sign_bits;
    };
    // Both halves do the same look-ups, which the compiler shares.
    for (unsigned& word : out.word)
      word = __byte_perm(signed_four(word), signed_four(word >> 16), 0x6420 + 0x1111 * half);
    return out;
  }
  static __device__ float scale(SharedBytes block, GroupIndex /*group*/, unsigned /*half*/, float unit) {
    return quant::MXFP4::scale(block.read<std::uint8_t>()) * unit;
  }

  /// The halves take turns, as their nibbles do.
  static __device__ void arrange(Words<4> (&activations)[2]) {
    for (unsigned i = 0; i < 4; ++i) {
      const unsigned first = activations[0].word[i];
      activations[0].word[i] = __byte_perm(first, activations[1].word[i], 0x5140);
      activations[1].word[i] = __byte_perm(first, activations[1].word[i], 0x7362);
    }
  }
  static __device__ int dot(SharedBytes block, GroupIndex /*group*/, const Words<4> (&activations)[2], int /*sum*/) {
    const Words<4> nibbles = (block + offsetof(Block, nibbles)).words<4, alignment>(0);
    int added = 0;
    int subtracted = 0;
#pragma unroll
    for (unsigned i = 0; i < 8; ++i) {
      const unsigned four = nibbles.word[i / 2] >> i % 2 * 16;
      added = add_dot(added, positives(four), activations[i % 2].word[i / 2]);
      subtracted = add_dot(subtracted, negatives(four), activations[i % 2].word[i / 2]);
    }
    return added - subtracted;
  }

 private:
  /// The magnitudes of those of the low four nibbles that have this sign, and zeros for the others.
  static __device__ unsigned positives(unsigned nibbles) { return pick_bytes(quant::MXFP4::levels, nibbles); }
  static __device__ unsigned negatives(unsigned nibbles) { return positives(nibbles ^ 0x8888); }
};

template <>
struct Unpacker<quant::Q2_0> {
  using Block = quant::Q2_0::Block;
  static constexpr bool has_offset = false;
  static constexpr unsigned alignment = 2;
  static constexpr bool scales_halves = false;
  static constexpr unsigned twin_distance = 1;

  template <unsigned Count>
  static __device__ Words<Count> levels(SharedBytes block, GroupIndex group, unsigned half, unsigned first) {
    Words<Count> out;
    for (unsigned i = 0; i < Count; ++i) {
      const unsigned pairs =
          (block + offsetof(Block, bit_pairs) + 8 * group.twin + 4 * half + first + i).read<std::uint8_t>();
      const unsigned nibbles = (pairs | pairs << 4) & 0x0f0f;
      out.word[i] = pick_bytes(0x020100ff, (nibbles | nibbles << 2) & 0x3333);
    }
    return out;
  }
  static __device__ float scale(SharedBytes block, GroupIndex /*group*/, unsigned /*half*/, float unit) {
    return to_float(block.read<Half>()) * unit;
  }

  /// Word n of a half gets every fourth value from the nth on.
  static __device__ void arrange(Words<4> (&activations)[2]) {
    for (Words<4>& half : activations) {
      const Words<4> in = half;
      for (unsigned n = 0; n < 4; ++n) {
        const unsigned both = 0x40 + 0x11 * n;
        half.word[n] =
            __byte_perm(__byte_perm(in.word[0], in.word[1], both), __byte_perm(in.word[2], in.word[3], both), 0x5410);
      }
    }
  }
  static __device__ int dot(SharedBytes block, GroupIndex group, const Words<4> (&activations)[2], int sum) {
    const Words<2> pairs = (block + offsetof(Block, bit_pairs)).words<2, alignment>(2 * group.twin);
    int total = -sum;
#pragma unroll
    for (unsigned i = 0; i < 8; ++i)
      total = add_dot(total, field<2>(pairs.word[i / 4], i % 4 * 2, 0), activations[i / 4].word[i % 4]);
    return total;
  }
};

/// A group of a run of blocks.
template <Unpacked F>
struct Group {
  static constexpr unsigned per_block = F::block_values / 32;
  static constexpr unsigned distance = Unpacker<F>::twin_distance;

  __device__ Group(SharedBytes blocks, GroupIndex index)
      : block_{blocks +
               (per_block == 1 ? index.lead + index.twin : index.lead / per_block) * sizeof(typename F::Block)},
        index_{index.lead % per_block, index.twin} {}
  __device__ Group(SharedBytes blocks, unsigned index)
      : Group{blocks, GroupIndex{index & ~distance, index / distance % 2}} {}

  template <unsigned Count>
  __device__ Words<Count> levels(unsigned half, unsigned first) const {
    return Unpacker<F>::template levels<Count>(block_, index_, half, first);
  }
  __device__ float scale(unsigned half, float unit = 1) const { return Unpacker<F>::scale(block_, index_, half, unit); }
  __device__ int dot(const Words<4> (&activations)[2], int sum) const {
    return Unpacker<F>::dot(block_, index_, activations, sum);
  }
  __device__ float offset() const { return Unpacker<F>::offset(block_, index_); }
  __device__ unsigned minimum(unsigned half) const { return Unpacker<F>::minimum(block_, index_, half); }
  __device__ float minimum_scale(float unit = 1) const { return Unpacker<F>::minimum_scale(block_, unit); }

 private:
  SharedBytes block_;
  GroupIndex index_;
};

/// How far weights lie past a multiple of 16 bytes. Copies into shared memory keep that.
template <Unpacked F>
__device__ unsigned skip_of(const std::byte* weights) {
  return Unpacker<F>::alignment == 16 ? 0 : reinterpret_cast<std::uintptr_t>(weights) % 16;
}

template <Unpacked F>
inline constexpr unsigned most_skip = 16 - Unpacker<F>::alignment;

}  // namespace ntx::detail::cuda
