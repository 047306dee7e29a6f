// How many blocks of a kernel fit a multiprocessor, and how a larger GPU is made to fit no more than an RTX card.
#pragma once

#include <algorithm>

namespace ntx::detail::cuda {

/// What its blocks share.
struct Multiprocessor {
  /// The driver's part of each block's shared memory, and the unit in which that is given out.
  static constexpr unsigned reserved_bytes = 1024;
  static constexpr unsigned granule = 128;

  unsigned shared_bytes = 0;
  unsigned threads = 0;
  unsigned blocks = 0;

  /// Registers may allow fewer.
  constexpr unsigned blocks_that_fit(unsigned block_bytes, unsigned block_threads) const {
    const unsigned taken = (block_bytes + reserved_bytes + granule - 1) / granule * granule;
    return std::min({shared_bytes / taken, threads / block_threads, blocks});
  }
};

/// That of an RTX 30. Later cards differ only in taking more of the smallest blocks.
inline constexpr Multiprocessor rtx_multiprocessor{100 * 1024, 1536, 16};

/// The shared memory with which a block leaves as much room on `real` as it would on `emulated`.
constexpr unsigned padded_bytes(unsigned block_bytes, unsigned block_threads, const Multiprocessor& real,
                                const Multiprocessor& emulated) {
  constexpr unsigned reserved = Multiprocessor::reserved_bytes;
  constexpr unsigned granule = Multiprocessor::granule;
  if (real.shared_bytes <= emulated.shared_bytes) return block_bytes;
  const unsigned blocks = std::max(emulated.blocks_that_fit(block_bytes, block_threads), 1U);
  const unsigned in_proportion = (block_bytes + reserved) * (real.shared_bytes / 1024) / (emulated.shared_bytes / 1024);
  const unsigned taken =
      std::clamp(in_proportion, real.shared_bytes / (blocks + 1) + granule, real.shared_bytes / blocks);
  return std::max(taken / granule * granule - reserved, block_bytes);
}

}  // namespace ntx::detail::cuda
