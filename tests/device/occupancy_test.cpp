#include "ntx/device/cuda/occupancy.hpp"

#include "support/support.hpp"

using namespace ntx::detail::cuda;

TEST_CASE("an RTX card's multiprocessor holds as many blocks as NVIDIA's limits say") {
  CHECK(rtx_multiprocessor.blocks_that_fit(99 * 1024, 128) == 1);
  CHECK(rtx_multiprocessor.blocks_that_fit(49 * 1024, 128) == 2);
  CHECK(rtx_multiprocessor.blocks_that_fit(49 * 1024 + 1, 128) == 1);
  CHECK(rtx_multiprocessor.blocks_that_fit(0, 1024) == 1);
  CHECK(rtx_multiprocessor.blocks_that_fit(0, 32) == 16);
}

TEST_CASE("a padded launch fits a larger GPU just as often as it would an RTX card") {
  constexpr Multiprocessor hopper{228 * 1024, 2048, 32};
  constexpr Multiprocessor a100{164 * 1024, 2048, 32};
  unsigned wrong = 0;
  for (const unsigned threads : {32, 128, 256, 512, 1024}) {
    for (unsigned bytes = 0; bytes <= 99 * 1024; bytes += 16) {
      for (const Multiprocessor& real : {hopper, a100}) {
        const unsigned padded = padded_bytes(bytes, threads, real, rtx_multiprocessor);
        wrong += padded < bytes ||
                         real.blocks_that_fit(padded, threads) != rtx_multiprocessor.blocks_that_fit(bytes, threads)
                     ? 1
                     : 0;
      }
      wrong += padded_bytes(bytes, threads, hopper, hopper) != bytes ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
}
