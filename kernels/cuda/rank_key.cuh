#pragma once

namespace ntx::detail::cuda {

/// Orders floats as whole numbers, with NaN on top and the two zeros alike. It leaves zero free for padding, and room
/// above.
inline __device__ unsigned rank_key(float value) {
  if (isnan(value)) return 0xfffffffeU;
  const unsigned bits = __float_as_uint(__fadd_rn(value, 0));
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

}  // namespace ntx::detail::cuda
