#include <limits>

#include "device/harness.hpp"

namespace ntx::test {
namespace {

std::vector<ScoredToken> best_of(Rig& rig, const std::vector<float>& logits, std::uint32_t rows, std::uint32_t width,
                                 std::uint32_t count, const std::uint32_t* allowed = nullptr,
                                 const Token* names = nullptr) {
  const std::size_t scratch_bytes = rows * detail::Ranking::scratch_size(width, count) * sizeof(Token);
  auto* const best = reinterpret_cast<ScoredToken*>(rig.poisoned(sizeof(ScoredToken) * rows * count));
  const auto stride = static_cast<std::uint32_t>(logits.size() / rows);
  rig->rank({{rig.upload(logits), rows, width, stride},
             count,
             best,
             reinterpret_cast<Token*>(rig.poisoned(scratch_bytes)),
             allowed,
             names});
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

    for (const std::uint32_t most : {1, 12, 40, 64, 128, 1024}) {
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

DEVICE_TEST(masks_apply, "a token that its row's mask leaves out ranks as -infinity") {
  constexpr std::uint32_t rows = 4;
  Random random{2};
  for (const std::uint32_t width : {45, 4097, 49152}) {
    // The rows allow every token, every third, fewer than are asked for, and none.
    const std::array<std::uint32_t, rows> steps{1, 3, width / 4, width + 1};
    const std::uint32_t words = detail::Ranking::mask_size(width);
    std::vector<std::uint32_t> allowed(std::size_t{rows} * words);
    std::vector logits = random_floats(random, std::size_t{rows} * width, 20);
    logits[width] = std::numeric_limits<float>::quiet_NaN();
    std::vector masked(logits.size(), -std::numeric_limits<float>::infinity());
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::uint32_t token = steps[row] - 1; token < width; token += steps[row]) {
        allowed[row * words + token / 32] |= 1U << token % 32;
        masked[row * width + token] = logits[row * width + token];
      }
    }
    for (const std::uint32_t count : {1, 40}) {
      INFO("the best ", count, " of ", width);
      CHECK(best_of(rig, logits, rows, width, count, rig.upload(allowed)) == best_of(rig, masked, rows, width, count));
    }
  }
}

DEVICE_TEST(names_apply, "logits that are only some tokens' rank under those tokens' names") {
  constexpr std::uint32_t rows = 2;
  constexpr std::uint32_t width = 9000;
  Random random{3};
  const std::vector logits = random_floats(random, std::size_t{rows} * (width + 3), 20);
  std::vector<Token> names(std::size_t{rows} * width);
  std::ranges::generate(names, [&] { return static_cast<Token>(random() % 250000); });
  for (const std::uint32_t count : {12, 200}) {
    std::vector expected = best_of(rig, logits, rows, width, count);
    for (std::size_t i = 0; i < expected.size(); ++i) expected[i].token = names[i / count * width + expected[i].token];
    CHECK(best_of(rig, logits, rows, width, count, nullptr, rig.upload(names)) == expected);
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
