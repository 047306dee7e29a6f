// What only the GPU's products have: tilings, sizes past 32 bits, and fused steps.
#include "device/matrix.hpp"

namespace ntx::test {
namespace {

using detail::Operand;
using detail::Product;

/// Repeats a few rows until there are `matrix_rows`. Their number is prime, so an offset that wraps finds another row.
void check_tall_matrix(Rig& rig, const TestFormat& format, std::uint32_t matrix_rows, std::uint32_t width,
                       std::initializer_list<std::uint32_t> batches) {
  Random random{6};
  const Matrix pattern{random, format, 23, width};
  std::vector<std::byte> piece;
  while (piece.size() < mib(4)) piece.insert(piece.end(), pattern.bytes.begin(), pattern.bytes.end());
  const std::size_t bytes = matrix_rows * pattern.row_bytes();
  if (skipped_unless(bytes + gib(1) < rig->info().free_memory, "too little VRAM for a matrix of " + format.name()))
    return;
  const detail::DeviceMemory weights = rig->allocate(bytes);
  for (std::size_t done = 0; done < bytes; done += piece.size())
    rig->upload(detail::Queue::compute, weights.get() + done,
                std::span{piece}.first(std::min(piece.size(), bytes - done)));

  for (const std::uint32_t rows : batches) {
    INFO(format.name(), ": ", rows, " rows by ", matrix_rows, " x ", width);
    const std::vector values = lossless_activations(random, rows, width);
    const Operand operand = rig.operand_of(values, width);
    const std::vector expected = multiply(rig, pattern, operand);
    check_close(expected, expected_products(rig, pattern, values));
    auto* const out = reinterpret_cast<float*>(rig.poisoned(sizeof(float) * rows * matrix_rows));
    const Product product{&format.kernels, weights.get(), nullptr, {out, rows, matrix_rows, matrix_rows}};
    rig->multiply(operand, {&product, 1});
    const std::vector actual = outputs_of(rig, product);
    std::size_t wrong = 0;
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::uint32_t i = 0; i < matrix_rows; ++i)
        wrong += actual[row * matrix_rows + i] != expected[row * pattern.rows + i % pattern.rows] ? 1 : 0;
    }
    CHECK(wrong == 0);
    rig.free_memory();
  }
}

GPU_TEST(tilings_agree, "large tiles and long runs of rows give the bits that a small matrix gets") {
  for (const TestFormat& format : all_formats()) {
    check_tall_matrix(rig, format, 16411, format.fits(608) ? 608 : 768, {1, 2, 4, 8, 9, 33, 500, 512});
    check_tall_matrix(rig, format, 3001, 11008, {1, 3, 8, 33});
  }
}

GPU_TEST(huge_matrices, "a matrix may have more than 2^31 elements") {
  for (const TestFormat& format : all_formats())
    check_tall_matrix(rig, format, (1 << 17) + 99, 1 << 14, {1, 2, 9, 33, 65});
}

void check_recipe(Rig& rig, Random& random, const Matrix& matrix, std::uint32_t rows) {
  const std::uint32_t width = matrix.width;
  const detail::Activations in{rig.upload(random_floats(random, 6 * width, 1e5)), 6, width, width};
  const detail::Activations gate{rig.upload(random_floats(random, rows * width, 9)), rows, width, width};
  const detail::Normalization norm{in, rig.upload(std::vector<std::uint32_t>{2, 5, 0, 3}), gate.data, 1e9};
  for (const auto& recipe : {detail::Recipe::of(norm), detail::Recipe::of(detail::Gating{gate, in})}) {
    Operand operand = rig.blank_operand(rows, width);
    operand.recipe = recipe;
    const std::vector actual = multiply(rig, matrix, operand);
    check_close(actual, expected_rounded_products(rig, matrix, rig.values_of(rig->fill(operand))));
  }
}

GPU_TEST(recipes_are_followed, "a product follows its operand's recipe") {
  const std::initializer_list<Shape> shapes{{1, 9, 96}, {1, 9, 100},  {1, 9, 2304},  {1, 5, 14336}, {1, 3, 33024},
                                            {2, 9, 96}, {3, 9, 2304}, {4, 5, 16384}, {4, 3, 16640}};
  for_each_matrix(rig, shapes, [&](Random& random, const Matrix& matrix, std::uint32_t rows) {
    check_recipe(rig, random, matrix, rows);
  });
}

GPU_TEST(formats_share_an_operand, "products of two formats give the bits that each gives alone") {
  Random random{2};
  const std::vector formats = all_formats();
  const auto named = [&](std::string_view name) -> const TestFormat& {
    return *std::ranges::find(formats, name, [](const TestFormat& format) { return format.kernels.layout.name; });
  };
  for (const auto& [first, second] : {std::pair{"Q4_K", "Q6_K"},
                                      {"Q4_K", "Q5_K"},
                                      {"Q5_K", "Q6_K"},
                                      {"Q6_K", "Q4_K"},
                                      {"F16", "Q8_0"},
                                      {"BF16", "F32"}}) {
    for (const auto [rows, own_rows, other_rows] :
         {std::array{1U, 4100U, 515U}, {1U, 1U, 900U}, {3U, 4100U, 515U}, {130U, 300U, 70U}}) {
      INFO(std::string{first}, " and ", std::string{second}, ", ", rows, " rows by ", own_rows);
      const std::array matrices{Matrix{random, named(first), own_rows, 2304}, Matrix{random, named(first), 40, 2304},
                                Matrix{random, named(second), other_rows, 2304}};
      const std::vector values = random_floats(random, rows * 2304);
      std::vector<Product> products;
      products.reserve(matrices.size());
      for (const Matrix& matrix : matrices) products.push_back(product_of(rig, matrix, rows));
      rig->multiply(rig.operand_of(values, 2304), products);
      for (std::size_t i = 0; i < matrices.size(); ++i)
        CHECK(same_bits(outputs_of(rig, products[i]), multiply(rig, matrices[i], rig.operand_of(values, 2304))));
      rig.free_memory();
    }
  }
}

GPU_TEST(gating_is_fused, "gate and up in one step give the bits of two products and a recipe") {
  for_each_matrix(
      rig,
      {{1, 256, 96}, {1, 768, 2304}, {1, 256, 20480}, {1, 8192, 640}, {1, 2304, 2560}, {2, 256, 96}, {4, 8192, 2304}},
      [&](Random& random, const Matrix& gate, std::uint32_t rows) {
        const Matrix up{random, *gate.format, gate.rows, gate.width};
        const Matrix down{random, *gate.format, 9, gate.rows};
        const float* const values = rig.upload(random_floats(random, rows * gate.width));
        Operand input = rig.blank_operand(rows, gate.width);
        input.recipe = detail::Recipe::of(
            detail::Normalization{{const_cast<float*>(values), rows, gate.width, gate.width}, nullptr, values, 1});
        std::array products{product_of(rig, gate, rows), product_of(rig, up, rows)};
        for (Product& product : products) product.bias = rig.upload(random_floats(random, gate.rows));

        const detail::Glu glu = gate.width == 768 ? detail::Glu::gelu() : detail::Glu{};
        const Operand fused = rig.blank_operand(rows, gate.rows);
        REQUIRE(rig->multiply_gated(input, products[0], products[1], glu, fused) == gate.format->rounds_activations());
        if (!gate.format->rounds_activations()) return;
        rig->multiply(input, products);
        Operand apart = rig.blank_operand(rows, gate.rows);
        apart.recipe = detail::Recipe::of(detail::Gating{products[0].out, products[1].out, glu});
        CHECK(same_bits(multiply(rig, down, fused), multiply(rig, down, apart)));
        CHECK(same_bits(rig.values_of(fused), rig.values_of(rig->fill(apart))));
      });
}

}  // namespace
}  // namespace ntx::test
