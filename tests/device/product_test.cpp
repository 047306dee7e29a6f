#include <sys/mman.h>

#include <limits>

#include "device/matrix.hpp"
#include "ntx/core/pages.hpp"

namespace ntx::test {
namespace {

using detail::Operand;
using detail::Product;

DEVICE_TEST(products_are_right, "products match double precision") {
  const std::initializer_list<Shape> shapes{
      {1, 1, 32},    {1, 37, 96},   {1, 67, 100},  {1, 131, 576},  {1, 3, 256},  {1, 45, 2304}, {1, 19, 8192},
      {1, 9, 7},     {2, 7, 32},    {2, 21, 100},  {2, 35, 2304},  {3, 33, 576}, {3, 11, 8192}, {8, 17, 96},
      {8, 23, 2304}, {9, 5, 100},   {9, 13, 576},  {9, 7, 8192},   {33, 9, 32},  {33, 70, 576}, {33, 19, 2304},
      {130, 3, 96},  {130, 9, 100}, {130, 5, 576}, {130, 135, 256}};
  for_each_matrix(rig, shapes, [&](Random& random, const Matrix& matrix, std::uint32_t rows) {
    const std::vector values = lossless_activations(random, rows, matrix.width);
    check_close(multiply(rig, matrix, rig.operand_of(values, matrix.width)), expected_products(rig, matrix, values));
  });
}

DEVICE_TEST(every_batch_size, "products match double precision at the batch sizes where kernels change") {
  for (const std::uint32_t rows : {1, 2, 4, 5, 8, 9, 16, 17, 33, 64, 65, 512}) {
    // The widths leave rows at every alignment, and end in the middle of a kernel's step.
    for_each_matrix(rig, {{rows, 35, 100}, {rows, 37, 160}, {rows, 19, 1280}},
                    [&](Random& random, const Matrix& matrix, std::uint32_t) {
                      const std::vector values = lossless_activations(random, rows, matrix.width);
                      check_close(multiply(rig, matrix, rig.operand_of(values, matrix.width)),
                                  expected_products(rig, matrix, values));
                    });
  }
}

DEVICE_TEST(wide_matrices, "products match double precision at the widths of large models") {
  const std::initializer_list<Shape> shapes{{1, 7, 11008}, {1, 7, 28672}, {1, 5, 32768}, {1, 5, 53248}, {5, 5, 28672}};
  for_each_matrix(rig, shapes, [&](Random& random, const Matrix& matrix, std::uint32_t rows) {
    const std::vector values = lossless_activations(random, rows, matrix.width);
    check_close(multiply(rig, matrix, rig.operand_of(values, matrix.width)), expected_products(rig, matrix, values));
  });
}

DEVICE_TEST(expert_widths, "products match double precision at the widths of experts") {
  for (const std::uint32_t width : {160, 320, 640, 704, 2112, 2560, 2880}) {
    for_each_matrix(rig, {{1, 67, width}, {3, 19, width}, {65, 11, width}},
                    [&](Random& random, const Matrix& matrix, std::uint32_t rows) {
                      const std::vector values = lossless_activations(random, rows, width);
                      check_close(multiply(rig, matrix, rig.operand_of(values, width)),
                                  expected_products(rig, matrix, values));
                    });
  }
}

DEVICE_TEST(extreme_exponents, "MXFP4 takes the least and the greatest exponents") {
  using Block = quant::MXFP4::Block;
  Random random{5};
  const TestFormat format = test_format<quant::MXFP4>();
  for (const std::uint32_t rows : {1, 3, 33, 70}) {
    INFO(rows, " rows");
    Matrix matrix{random, format, 19, 160};
    const std::span blocks{reinterpret_cast<Block*>(matrix.bytes.data()), matrix.bytes.size() / sizeof(Block)};
    for (std::size_t first = 0; first < blocks.size(); first += 5) {
      blocks[first].exponent = 0;
      blocks[first + 2].exponent = 1;
      blocks[first + 4] = {255, {0x08, 0x80}};  // Zeros of both signs.
    }
    const std::vector values = lossless_activations(random, rows, matrix.width);
    check_close(multiply(rig, matrix, rig.operand_of(values, matrix.width)), expected_products(rig, matrix, values));
  }

  // Alone in their rows, with activations that bring the products into range. Only one row's kernels go so far.
  for (const std::uint8_t exponent : {0, 1, 2, 255}) {
    INFO("exponent ", int{exponent});
    Matrix matrix{random, format, 1, 32};
    matrix.bytes.assign(sizeof(Block), std::byte{0});
    matrix.bytes[0] = std::byte{exponent};
    matrix.bytes[1] = std::byte{9};  // The first weight is minus the scale.
    std::vector values(32, exponent == 255 ? 0x1p-60F : 0x1p60F);
    // A level of 1 keeps the dot product within a float.
    values[0] /= 127;
    check_close(multiply(rig, matrix, rig.operand_of(values, 32)), expected_products(rig, matrix, values));
  }
}

DEVICE_TEST(rows_decode, "rows of weights decode to their values") {
  for_each_matrix(rig, {{1, 1, 100}, {1, 3, 96}, {1, 9, 2304}}, [&](Random&, const Matrix& matrix, std::uint32_t) {
    const std::vector values = matrix.decoded();
    auto* const out = reinterpret_cast<float*>(rig.poisoned(values.size() * sizeof(float)));
    rig->decode(matrix.format->kernels, rig.upload(matrix.bytes), {out, matrix.rows, matrix.width, matrix.width});
    std::vector<Expected> expected;
    expected.reserve(values.size());
    for (const float value : values) expected.push_back({value, 1e-5});
    check_close(rig.download(out, values.size()), expected);
  });
}

DEVICE_TEST(rounding_is_bounded, "any activations cost no more than their rounding to 8 bits") {
  for_each_matrix(rig, {{1, 21, 768}, {9, 21, 768}}, [&](Random& random, const Matrix& matrix, std::uint32_t rows) {
    std::vector values = random_floats(random, rows * matrix.width);
    values[5] = 300;
    std::fill_n(values.begin() + 64, Operand::group, 0.0F);
    check_close(multiply(rig, matrix, rig.operand_of(values, matrix.width)),
                expected_rounded_products(rig, matrix, values));
  });
}

DEVICE_TEST(nothing_overflows, "activations far beyond F16 and all at the top level overflow nothing") {
  for_each_matrix(rig, {{1, 9, 512}, {2, 9, 512}, {8, 9, 512}, {9, 9, 512}, {33, 9, 512}, {512, 9, 512}},
                  [&](Random& random, Matrix matrix, std::uint32_t rows) {
                    std::vector values = lossless_activations(random, rows, matrix.width, 1e9);
                    std::fill_n(values.begin(), 256, 3e7F);
                    if (matrix.format->rounds_activations()) {
                      // Two rows start with the highest and the lowest levels. Every format has its F16 fields in the
                      // outer four bytes.
                      const std::size_t inner = matrix.format->kernels.layout.block_bytes - 8;
                      std::fill_n(&matrix.bytes[4], inner, std::byte{0xff});
                      std::fill_n(&matrix.bytes[matrix.row_bytes() + 4], inner, std::byte{0});
                    }
                    check_close(multiply(rig, matrix, rig.operand_of(values, matrix.width)),
                                expected_products(rig, matrix, values));
                  });
}

DEVICE_TEST(nan_propagates, "a NaN among the activations reaches every output of its row and no other") {
  for_each_matrix(rig, {{1, 9, 512}, {3, 9, 96}, {33, 9, 512}, {70, 9, 512}},
                  [&](Random& random, const Matrix& matrix, auto rows) {
                    std::vector values = random_floats(random, rows * matrix.width);
                    values[values.size() - 11] = std::numeric_limits<float>::quiet_NaN();
                    const std::vector out = multiply(rig, matrix, rig.operand_of(values, matrix.width));
                    const auto is_nan = [](float value) { return std::isnan(value); };
                    CHECK(std::none_of(out.begin(), out.end() - matrix.rows, is_nan));
                    CHECK(std::all_of(out.end() - matrix.rows, out.end(), is_nan));
                  });
}

DEVICE_TEST(mixed_products, "one call takes mixed formats with biases and sums into strided outputs") {
  constexpr std::uint32_t width = 512;
  constexpr std::uint32_t columns = 37;
  constexpr std::uint32_t slot = columns + 2;
  const std::vector formats = all_formats();
  const auto stride = static_cast<std::uint32_t>(formats.size() * slot);
  Random random{2};
  for (const std::uint32_t rows : {1, 3, 33, 70}) {
    for (const std::size_t turn : {0, 1, 2, 3}) {
      INFO(rows, " rows, turn ", turn);
      const std::vector values = lossless_activations(random, rows, width);
      const std::vector before = random_floats(random, (rows + 2) * stride);
      std::vector<Expected> expected;
      expected.reserve(before.size());
      for (const float value : before) expected.push_back({value, 0});
      float* const out = rig.upload(before);

      std::vector<Product> products;
      for (std::size_t f = 0; f < formats.size(); ++f) {
        const Matrix matrix{random, formats[f], columns, width};
        const std::vector bias = random_floats(random, (f + turn) % 2 * columns);
        const auto store = (f + turn) % 4 < 2 ? detail::Store::replace : detail::Store::add;
        const float scale = (f + turn) % 3 == 0 ? 0.22F : 1;
        const std::size_t corner = stride + f * slot + 1;
        products.push_back({&formats[f].kernels,
                            rig.upload(matrix.bytes),
                            rig.upload(bias),
                            {out + corner, rows, columns, stride},
                            store,
                            0,
                            scale});
        const std::vector dots = expected_products(rig, matrix, values);
        for (std::size_t i = 0; i < dots.size(); ++i) {
          Expected& cell = expected[corner + i / columns * stride + i % columns];
          const double start = store == detail::Store::add ? cell.value : 0;
          cell = {start + (dots[i].value + (bias.empty() ? 0 : bias[i % columns])) * scale,
                  dots[i].tolerance * scale + 1e-6};
        }
      }
      rig->multiply(rig.operand_of(values, width), products);
      check_close(rig.download(out, before.size()), expected);
      rig.free_memory();
    }
  }
}

DEVICE_TEST(splits_change_nothing, "a matrix gives the same bits however its rows are split") {
  const std::initializer_list<Shape> shapes{{1, 150, 96},  {1, 150, 100}, {1, 150, 2304}, {3, 150, 576},
                                            {8, 150, 512}, {33, 150, 96}, {33, 150, 512}, {70, 150, 512}};
  for_each_matrix(rig, shapes, [&](Random& random, const Matrix& matrix, std::uint32_t rows) {
    const Operand operand = rig.operand_of(random_floats(random, rows * matrix.width), matrix.width);
    const Product whole = product_of(rig, matrix, rows);
    std::vector<Product> parts;
    std::uint32_t first = 0;
    for (const std::uint32_t count : {1, 2, 7, 67, 73}) {
      Product& part = parts.emplace_back(whole);
      part.out = whole.out.columns(first, count);
      part.weights += first * matrix.row_bytes();
      // Some ranges lie in the matrix, and some have been copied elsewhere.
      if (count > 7)
        part.weights = rig.upload(slice(matrix.bytes, first * matrix.row_bytes(), count * matrix.row_bytes()));
      first += count;
    }
    rig->multiply(operand, std::span{parts}.first(1));
    rig->multiply(operand, std::span{parts}.subspan(1));
    CHECK(same_bits(outputs_of(rig, whole), multiply(rig, matrix, operand)));
  });
}

CPU_TEST(batches_change_nothing, "a row gives the same bits in any batch and on any number of threads") {
  Rig alone{rig.kind(), 1};
  const std::initializer_list<Shape> shapes{{47, 21, 100}, {47, 70, 576}, {47, 37, 1024}};
  for_each_matrix(rig, shapes, [&](Random& random, const Matrix& matrix, std::uint32_t rows) {
    const std::vector values = random_floats(random, rows * matrix.width);
    const std::vector together = multiply(rig, matrix, rig.operand_of(values, matrix.width));
    std::uint32_t first = 0;
    for (const std::uint32_t count : {1, 2, 1, 9, 33, 1}) {
      const Operand part = alone.operand_of(slice(values, first * matrix.width, count * matrix.width), matrix.width);
      CHECK(same_bits(multiply(alone, matrix, part), slice(together, first * matrix.rows, count * matrix.rows)));
      first += count;
    }
    alone.free_memory();
  });
}

void same_as_avx2(Rig& rig) {
  Rig narrow{"avx2"};
  const std::initializer_list<Shape> shapes{{1, 37, 96}, {1, 70, 2304}, {1, 6, 576}, {5, 37, 576}, {35, 19, 1024}};
  for_each_matrix(rig, shapes, [&](Random& random, const Matrix& matrix, std::uint32_t rows) {
    const std::vector values = random_floats(random, rows * matrix.width);
    CHECK(same_bits(multiply(rig, matrix, rig.operand_of(values, matrix.width)),
                    multiply(narrow, matrix, narrow.operand_of(values, matrix.width))));
    narrow.free_memory();
  });
}

TEST_CASE("avx-vnni: products have the same bits as with AVX2") { run_on("avx-vnni", same_as_avx2); }
TEST_CASE("avx512: products have the same bits as with AVX2") { run_on("avx512", same_as_avx2); }

CPU_TEST(reads_stay_inside, "weights may end where their mapping does") {
  const std::initializer_list<Shape> shapes{{1, 3, 7}, {1, 3, 96}, {1, 3, 100}, {1, 3, 256}, {1, 5, 256},
                                            {5, 3, 7}, {5, 3, 96}, {5, 3, 100}, {5, 3, 256}};
  for_each_matrix(rig, shapes, [&](Random& random, const Matrix& matrix, std::uint32_t rows) {
    constexpr std::size_t room = kib(64);  // Whole pages, whatever their size.
    const util::Pages pages{2 * room};
    REQUIRE(::mprotect(pages.data() + room, room, PROT_NONE) == 0);
    Product product = product_of(rig, matrix, rows);
    product.weights = std::ranges::copy_backward(matrix.bytes, pages.data() + room).out;
    const Operand operand = rig.operand_of(random_floats(random, rows * matrix.width), matrix.width);
    rig->multiply(operand, {&product, 1});
    CHECK(same_bits(outputs_of(rig, product), multiply(rig, matrix, operand)));
  });
}

CPU_TEST(ties_go_to_even, "activations round to the nearest level with ties to even") {
  Random random{3};
  const TestFormat format = test_format<quant::Q8_0>();
  const Matrix matrix{random, format, 4, 32};
  std::vector<float> values{127, 0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 3.4, 3.6};
  std::vector<float> rounded{127, 0, 2, 2, 0, -2, -2, 3, 4};
  values.resize(32);
  rounded.resize(32);
  check_close(multiply(rig, matrix, rig.operand_of(values, 32)), expected_products(rig, matrix, rounded));
}

/// Its `dot` is not what `decode` implies, which shows which of them ran.
struct Ends : Quads {
  static constexpr bool cpu_only = true;

  static float dot(std::span<const Block> row, std::span<const float> vector) {
    return decode(row.back(), 3) * vector.back();
  }
};

CPU_TEST(own_dot_is_used, "a format's own dot replaces decode") {
  Random random{4};
  const TestFormat format = test_format<Ends>();
  const Matrix matrix{random, format, 3, 12};
  const std::vector values = random_floats(random, 2 * 12);
  const std::vector weights = matrix.decoded();
  std::vector<float> expected;
  for (const int row : {0, 1}) {
    for (const int column : {0, 1, 2}) expected.push_back(weights[column * 12 + 11] * values[row * 12 + 11]);
  }
  CHECK(same_bits(multiply(rig, matrix, rig.operand_of(values, 12)), expected));
}

}  // namespace
}  // namespace ntx::test
