#include <limits>

#include "device/harness.hpp"
#include "ntx/device/row_operation.hpp"

namespace ntx::test {
namespace {

/// A matrix whose rows are stored as their first few floats.
struct Candidates {
  static constexpr std::uint32_t first = 5;
  static constexpr std::uint32_t groups = 37;
  static constexpr std::uint32_t rows = first + 32 * groups - 11;

  Candidates(Rig& rig, Random& random, std::uint32_t its_width, std::uint32_t its_stored)
      : width{its_width}, stored{its_stored}, weights{random_floats(random, std::size_t{rows} * width)} {
    std::vector<float> starts;
    for (std::size_t row = 0; row < rows; ++row)
      starts.insert(starts.end(), &weights[row * width], &weights[row * width] + stored);
    op.matrix = reinterpret_cast<const std::byte*>(rig.upload(starts));
    op.row_bytes = stored * sizeof(float);
    op.signs = {reinterpret_cast<detail::ColumnBits*>(rig.poisoned(std::size_t{32} * groups * width / 8)), first,
                groups, width / 128};
    const detail::Activations all{rig.upload(weights), rows, width, width};
    rig->apply({detail::KeepSigns{all.of_rows(first, 10), first, op.signs}});
    rig->apply({detail::KeepSigns{all.of_rows(first + 10, rows - first - 10), first + 10, op.signs}});
  }

  /// Also checks the copies.
  std::vector<Token> pick(Rig& rig, const std::vector<float>& vector, const std::vector<float>& factors,
                          std::uint32_t end) {
    op.vector = rig.upload(vector);
    op.factors = rig.upload(factors);
    op.end = end;
    op.picks = reinterpret_cast<Token*>(rig.poisoned(groups * sizeof(Token)));
    op.copies = rig.poisoned(std::size_t{groups} * op.row_bytes);
    rig->shortlist(op);
    const std::vector picks = rig.download(op.picks, groups);
    const std::vector copies = rig.download(reinterpret_cast<float*>(op.copies), std::size_t{groups} * stored);
    for (std::size_t group = 0; group < groups; ++group) {
      REQUIRE(static_cast<std::uint32_t>(picks[group]) < end);
      REQUIRE(slice(copies, group * stored, stored) == slice(weights, std::size_t{width} * picks[group], stored));
    }
    return picks;
  }

  /// The rows whose signs have the largest products with the vector, once that is rounded to 16 steps.
  std::vector<Token> expected(std::vector<float> vector, std::uint32_t end) const {
    double squares = 0;
    for (const double value : vector) squares += value * value;
    const double step = 0.4 * std::sqrt(squares / width);
    for (float& value : vector) value = static_cast<float>(std::clamp(std::floor(value / step) + 0.5, -7.5, 7.5));
    std::vector<Token> picks(groups);
    std::vector best(groups, -std::numeric_limits<double>::infinity());
    for (std::size_t row = first; row < end; ++row) {
      double product = 0;
      for (std::size_t i = 0; i < width; ++i) product += weights[row * width + i] > 0 ? vector[i] : -vector[i];
      if (const std::size_t group = (row - first) % groups; product > best[group]) {
        best[group] = product;
        picks[group] = static_cast<Token>(row);
      }
    }
    return picks;
  }

  std::uint32_t width;
  std::uint32_t stored;
  std::vector<float> weights;
  detail::Shortlisting op;
};

/// Whole numbers, whose sums are exact in any order, with a few outliers.
std::vector<float> whole_numbers(Random& random, std::uint32_t count, float bound) {
  std::vector values = random_floats(random, count, bound);
  for (std::uint32_t i = 0; i < count; ++i) values[i] = std::round(values[i]) * (i % 61 == 0 ? 4.0F : 1.0F);
  return values;
}

DEVICE_TEST(picks_are_right, "a shortlist has each group's row whose signs best match the vector") {
  Random random{1};
  for (const auto& [width, stored] : {std::pair{128U, 1U}, {1152U, 420U}, {2048U, 513U}, {16384U, 1050U}}) {
    CAPTURE(width);
    Candidates candidates{rig, random, width, stored};
    for (const std::uint32_t end : {Candidates::rows, Candidates::rows - 50, Candidates::first + Candidates::groups}) {
      CAPTURE(end);
      const std::vector vector = whole_numbers(random, width, 6);
      CHECK(candidates.pick(rig, vector, {}, end) == candidates.expected(vector, end));
      const std::vector factors = whole_numbers(random, width, 2);
      std::vector<float> products(width);
      std::ranges::transform(vector, factors, products.begin(), std::multiplies{});
      CHECK(candidates.pick(rig, vector, factors, end) == candidates.expected(products, end));
    }
  }
}

DEVICE_TEST(odd_vectors_pick, "a shortlist stays within its groups for a vector that is zero or not finite") {
  Random random{2};
  Candidates candidates{rig, random, 256, 3};
  for (const float value : {0.0F, std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()}) {
    const std::vector picks = candidates.pick(rig, std::vector(256, value), {}, Candidates::rows);
    for (std::uint32_t group = 0; group < Candidates::groups; ++group)
      CHECK((picks[group] - Candidates::first) % Candidates::groups == group);
  }
}

}  // namespace
}  // namespace ntx::test
