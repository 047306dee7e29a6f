#include "ntx/core/half.hpp"

#include <cmath>
#include <limits>

#include "support/support.hpp"

using namespace ntx;

namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Counts the magnitudes below `end` that do not survive a round trip, or round wrongly towards the next one.
template <class Narrow>
int misrounded(Narrow (*narrow)(float), std::uint16_t end) {
  int wrong = 0;
  for (std::uint16_t bits = 0; bits < end; ++bits) {
    const auto next = static_cast<std::uint16_t>(bits + 1);
    const float low = to_float(Narrow{bits});
    const float middle = low + (to_float(Narrow{next}) - low) / 2;
    wrong += narrow(low).bits != bits || narrow(-low).bits != (bits | 0x8000);
    wrong += narrow(std::nextafter(middle, 0.0F)).bits != bits;
    wrong += narrow(std::nextafter(middle, infinity)).bits != next;
    wrong += narrow(middle).bits != (bits % 2 == 0 ? bits : next);
  }
  return wrong;
}

}  // namespace

TEST_CASE("every finite half has the value that IEEE 754 defines") {
  int wrong = 0;
  for (std::uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10;
    const float value =
        std::ldexp(static_cast<float>(bits % 1024 + (exponent > 0 ? 1024 : 0)), std::max(exponent, 1) - 25);
    wrong += to_float(Half{bits}) != value || to_float(Half{static_cast<std::uint16_t>(bits | 0x8000)}) != -value;
  }
  CHECK(wrong == 0);
}

TEST_CASE("narrowing rounds to the nearest, ties to even") {
  CHECK(misrounded(to_half, 0x7bff) == 0);
  CHECK(misrounded(to_bfloat16, 0x7f7f) == 0);
}

TEST_CASE("overflow gives infinity, and NaN stays NaN") {
  CHECK(to_float(to_half(65519.0F)) == 65504.0F);
  CHECK(to_float(to_half(65520.0F)) == infinity);
  CHECK(to_float(to_half(-infinity)) == -infinity);
  CHECK(to_float(to_bfloat16(std::numeric_limits<float>::max())) == infinity);
  for (const std::uint32_t nan : {0x7fc00000U, 0x7f800001U, 0xffffffffU}) {
    CHECK(std::isnan(to_float(to_half(std::bit_cast<float>(nan)))));
    CHECK(std::isnan(to_float(to_bfloat16(std::bit_cast<float>(nan)))));
  }
}
