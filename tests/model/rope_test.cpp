#include "ntx/model/rope.hpp"

#include "support/support.hpp"

using namespace ntx::detail;

TEST_CASE("rotations are right to a float's precision at any position and in any order") {
  const std::vector<float> divisors{1, 1, 2.5F, 8};
  Rope rope{5e5, divisors};
  for (const std::uint32_t position : {0, 63, 64, 1, 131071, 65, 16777215, 131009}) {
    CAPTURE(position);
    std::vector<Rotation> rotations(divisors.size());
    rope.write(position, rotations.data());
    for (std::size_t pair = 0; pair < divisors.size(); ++pair) {
      const long double angle = position / std::pow(5e5L, pair / 4.0L) / divisors[pair];
      CHECK(std::abs(rotations[pair].cos - std::cos(angle)) < 4e-8);
      CHECK(std::abs(rotations[pair].sin - std::sin(angle)) < 4e-8);
    }
  }
}
