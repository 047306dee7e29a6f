#include <limits>

#include "device/harness.hpp"

namespace ntx::test {
namespace {

std::vector<ScoredToken> best_of(Rig& rig, const std::vector<float>& logits, std::uint32_t rows, std::uint32_t width,
                                 std::uint32_t count) {
  const std::size_t scratch_bytes = rows * detail::Ranking::scratch_size(width, count) * sizeof(Token);
  auto* const best = reinterpret_cast<ScoredToken*>(rig.poisoned(sizeof(ScoredToken) * rows * count));
  const auto stride = static_cast<std::uint32_t>(logits.size() / rows);
  rig->rank(
      {{rig.upload(logits), rows, width, stride}, count, best, reinterpret_cast<Token*>(rig.poisoned(scratch_bytes))});
  return rig.download(best, std::size_t{rows} * count);
}

DEVICE_TEST(ranking_is_right, "the best logits are those that a stable sort puts first") {
  constexpr std::uint32_t rows = 3;
  Random random{1};
  for (const std::uint32_t width : {1, 1000, 4096, 4097, 128256}) {
    // One row has no ties, one has many, and one rises throughout.
    const std::size_t stride = width + 3;
    std::vector logits = random_floats(random, rows * stride, 20);
    for (float& logit : std::span{logits}.subspan(stride, width)) logit = std::round(logit);
    std::ranges::sort(std::span{logits}.last(stride));

    for (const std::uint32_t most : {1, 40, 1024}) {
      const std::uint32_t count = std::min(most, width);
      INFO("the best ", count, " of ", width);
      std::vector<ScoredToken> expected;
      for (std::size_t row = 0; row < rows; ++row) {
        std::vector<ScoredToken> all(width);
        for (std::uint32_t token = 0; token < width; ++token)
          all[token] = {logits[row * stride + token], static_cast<Token>(token)};
        std::ranges::stable_sort(all, std::greater{}, &ScoredToken::logit);
        expected.insert(expected.end(), all.begin(), all.begin() + count);
      }
      CHECK(best_of(rig, logits, rows, width, count) == expected);
    }
  }
}

DEVICE_TEST(odd_logits_rank, "NaN ranks above infinity and the two zeros are equal") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  std::vector<Token> order;
  for (const ScoredToken& scored : best_of(rig, {-infinity, -0.0F, infinity, -nan, 0, -1, nan}, 1, 7, 7))
    order.push_back(scored.token);
  CHECK(order == std::vector<Token>{3, 6, 2, 1, 4, 5, 0});
}

}  // namespace
}  // namespace ntx::test
