// Routing, mixing, and products whose rows go through different matrices.
#include <chrono>
#include <limits>
#include <numeric>
#include <thread>

#include "device/matrix.hpp"

namespace ntx::test {
namespace {

using detail::Choice;
using detail::Operand;
using detail::RowGroup;

std::vector<Choice> route(Rig& rig, const std::vector<float>& logits, std::uint32_t experts, std::uint32_t used) {
  const auto rows = static_cast<std::uint32_t>(logits.size() / experts);
  const std::size_t count = std::size_t{rows} * used;
  // The addresses only tell the experts apart.
  const std::byte* const base = rig.poisoned(experts);
  std::vector<RowGroup> directory(experts);
  for (std::uint32_t expert = 0; expert < experts; ++expert) directory[expert].weights[2] = base + expert;
  const detail::Routing routing{{rig.upload(logits), rows, experts, experts},
                                used,
                                rig.upload(std::vector<Choice>(count)),
                                rig.upload(directory),
                                rig.upload(std::vector<RowGroup>(count))};
  rig->route(routing);
  const std::vector choices = rig.download(routing.choices, count);
  const std::vector groups = rig.download(routing.groups, count);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < count; ++i)
    wrong +=
        groups[i].weights[2] != base + choices[i].expert || groups[i].first_row != i || groups[i].rows != 1 ? 1 : 0;
  CHECK(wrong == 0);
  return choices;
}

DEVICE_TEST(routing_is_top_k, "routing takes the best of a softmax over all experts, and renormalises") {
  Random random{3};
  for (const auto& [experts, used] : {std::pair{1U, 1U}, {8U, 2U}, {33U, 32U}, {128U, 8U}, {1024U, 32U}}) {
    INFO(used, " of ", experts);
    const std::vector logits = random_floats(random, 5 * experts, 6);
    const std::vector choices = route(rig, logits, experts, used);
    for (std::size_t row = 0; row < 5; ++row) {
      std::vector<std::pair<double, std::uint32_t>> odds;
      for (const double logit : slice(logits, row * experts, experts)) odds.emplace_back(std::exp(logit), odds.size());
      std::ranges::sort(odds, std::greater{});
      double total = 0;
      for (std::size_t rank = 0; rank < used; ++rank) total += odds[rank].first;
      for (std::size_t rank = 0; rank < used; ++rank) {
        REQUIRE(choices[row * used + rank].expert == odds[rank].second);
        REQUIRE(choices[row * used + rank].weight == doctest::Approx(odds[rank].first / total).scale(0).epsilon(1e-5));
      }
    }
  }
}

DEVICE_TEST(routing_edges, "routing takes the lower of equal experts, does not overflow, and passes NaN on") {
  std::vector<float> logits(3 * 40, -std::numeric_limits<float>::infinity());
  logits[35] = logits[3] = logits[7] = 1e30F;
  logits[40 + 39] = 0.0F;
  logits[40 + 2] = -0.0F;
  logits[80 + 9] = std::numeric_limits<float>::quiet_NaN();
  const std::vector choices = route(rig, logits, 40, 2);
  std::vector<std::uint32_t> experts;
  experts.reserve(choices.size());
  for (const Choice& choice : choices) experts.push_back(choice.expert);
  CHECK(experts == std::vector<std::uint32_t>{3, 7, 2, 39, 9, 0});
  CHECK(choices[1].weight == 0.5F);
  CHECK(std::isnan(choices[4].weight));
}

void check_mixing(Rig& rig, std::uint32_t rows, std::uint32_t width) {
  constexpr std::uint32_t used = 5;
  Random random{4};
  const std::vector residual = random_floats(random, rows * width);
  const std::vector results = random_floats(random, rows * used * width);
  std::vector<Choice> choices;
  for (const float weight : random_floats(random, rows * used)) choices.push_back({0, weight});
  std::vector<std::uint32_t> places(choices.size());
  std::iota(places.begin(), places.end(), 0);
  const std::vector shared = random_floats(random, rows * (width + 1));
  // The second time, a shared expert's results take the residual's place.
  for (const bool shuffled : {false, true}) {
    if (shuffled) std::ranges::shuffle(places, random);
    std::vector<Expected> expected;
    for (std::size_t i = 0; i < residual.size(); ++i) {
      const float* const own = &shared[i / width * (width + 1)];
      double sum = shuffled ? own[i % width] / (1 + std::exp(-own[width])) : residual[i];
      for (std::size_t choice = i / width * used; choice < (i / width + 1) * used; ++choice)
        sum += double{choices[choice].weight} * results[places[choice] * width + i % width];
      expected.push_back({sum, 1e-6});
    }
    float* const out = rig.upload(residual);
    rig->mix({{out, rows, width, width},
              used,
              rig.upload(choices),
              rig.upload(results),
              shuffled ? rig.upload(places) : nullptr,
              shuffled ? detail::Store::replace : detail::Store::add,
              {shuffled ? rig.upload(shared) : nullptr, rows, width + 1, width + 1}});
    check_close(rig.download(out, residual.size()), expected);
  }
}

DEVICE_TEST(mixing_adds, "mixing adds each row's weighted results, wherever they lie") {
  check_mixing(rig, 3, 300);
  check_mixing(rig, 200, 1300);  // More rows than a GPU has multiprocessors take another kernel.
}

float bias_of(std::size_t expert, std::size_t column) { return static_cast<float>(expert * 8 + column % 7) / 64; }

/// Rows of `values` go through `matrices` in runs of `counts`. Each group has its matrix as slice 1, and the next as
/// slice 2, with bias_of() its expert. Returns [row][slice 1's results, slice 2's].
std::vector<float> multiply_groups(Rig& rig, const std::vector<Matrix>& matrices, const std::vector<float>& values,
                                   std::span<const std::uint32_t> counts, std::uint32_t tile_rows,
                                   std::size_t first_expert = 0) {
  const Matrix& first = matrices.front();
  std::vector<const std::byte*> weights;
  weights.reserve(matrices.size());
  for (const Matrix& matrix : matrices) weights.push_back(rig.upload(matrix.bytes));
  std::vector<RowGroup> groups;
  std::uint32_t rows = 0;
  for (std::size_t index = 0; index < counts.size(); ++index) {
    const RowGroup whole{.weights = {nullptr, weights[index % weights.size()], weights[(index + 1) % weights.size()]},
                         .expert = static_cast<std::uint16_t>(first_expert + index)};
    for (const std::uint32_t end = rows + counts[index]; rows < end; rows += groups.back().rows)
      groups.push_back(whole.of_rows(rows, tile_rows == 1 ? 1 : std::min(end - rows, tile_rows - rows % 8)));
  }
  std::vector<float> biases((first_expert + counts.size()) * first.rows);
  for (std::size_t i = 0; i < biases.size(); ++i) biases[i] = bias_of(i / first.rows, i % first.rows);
  const std::uint32_t width = first.width;
  Operand operand = rig.blank_operand(rows, width);
  operand.recipe = detail::Recipe::of(detail::Normalization{.in = {rig.upload(values), rows, width, width}});
  operand.grouping = {rig.upload(groups), static_cast<std::uint32_t>(groups.size()), tile_rows};
  const detail::Activations out{reinterpret_cast<float*>(rig.poisoned(sizeof(float) * rows * 2 * first.rows)), rows,
                                2 * first.rows, 2 * first.rows};
  const std::array<detail::Product, 2> products{
      {{.format = &first.format->kernels, .out = out.columns(0, first.rows), .slice = 1},
       {.format = &first.format->kernels,
        .bias = rig.upload(biases),
        .out = out.columns(first.rows, first.rows),
        .slice = 2}}};
  rig->multiply(rig->prepare(operand), products);
  return rig.download(out.data, std::size_t{rows} * out.stride);
}

TEST_CASE("lone products have the bits of plain ones, whatever was fetched and however many threads share them") {
  Random random{8};
  const TestFormat format = test_format<quant::Q8_0>();
  constexpr std::uint32_t width = 512;
  constexpr std::uint32_t height = 4501;
  constexpr float untouched = -7;
  const std::array matrices{Matrix{random, format, height, width}, Matrix{random, format, height, width},
                            Matrix{random, format, height, width}};
  std::vector values = random_floats(random, std::size_t{2} * width);
  const std::vector biases = random_floats(random, std::size_t{3} * height);
  std::array<detail::LonePart, 3> parts{{{.input_row = 1, .first_column = 1024}, {}, {.input_row = 1}}};
  for (std::uint16_t row = 0; row < 3; ++row)
    parts[row].group = {{matrices[row].bytes.data(), matrices[(row + 1) % 3].bytes.data()}, row, 1, row};

  std::vector<float> results(std::size_t{3} * 2 * height);
  const detail::Activations out{results.data(), 3, 2 * height, 2 * height};
  const std::array<detail::Product, 2> products{
      {{.format = &format.kernels, .out = out.columns(0, height)},
       {.format = &format.kernels, .bias = biases.data(), .out = out.columns(height, height), .slice = 1}}};
  const detail::Activations in{values.data(), 2, width, width};
  const auto plain = detail::make_cpu_device(1);
  const detail::DeviceMemory storage = plain->allocate(plain->info().operand_bytes(3, width));
  const std::array<std::uint32_t, 3> sources{1, 0, 1};
  const std::array groups{parts[0].group, parts[1].group, parts[2].group};
  plain->multiply(plain->fill({storage.get(),
                               3,
                               width,
                               detail::Recipe::of({.in = in, .source_rows = sources.data()}),
                               {groups.data(), 3, 1}}),
                  products);
  for (const std::uint32_t first : {0U, height}) std::fill_n(&results[first], parts[0].first_column, untouched);
  const std::vector expected = results;

  const auto& [a, b, c] = parts;
  for (const unsigned threads : {1, 2, 5}) {
    const auto cpu = detail::make_cpu_device(threads);
    for (const int wait : {0, 100, 5000}) {
      for (const std::vector<detail::LonePart>& likely : {std::vector{a}, {}, {c, b}, {a, b, c}}) {
        std::ranges::fill(results, untouched);
        const auto sleep = [&] { std::this_thread::sleep_for(std::chrono::microseconds{wait}); };
        cpu->expect({width, products, likely});
        cpu->work_ahead({}, {}, sleep);
        std::vector sent = likely.empty() ? values : std::vector<float>(values.size());
        const auto arrive = [&](std::uint32_t row) {
          std::copy_n(in.row(row), width, &sent[std::size_t{row} * width]);
        };
        const detail::Operand inputs{storage.get(), 2, width,
                                     detail::Recipe::of({.in = {sent.data(), 2, width, width}})};
        std::fill_n(storage.get(), plain->info().operand_bytes(2, width), std::byte{});
        likely.empty() ? cpu->fill_alone(inputs) : cpu->work_ahead(inputs, arrive, sleep);
        int calls = 0;
        cpu->multiply_lone({storage.get(), 2, width}, {width, products, parts}, {}, [&] {
          sleep();
          return ++calls < 3;
        });
        CHECK(calls >= (threads == 1 ? 3 : 1));
        CHECK(same_bits(results, expected));
      }
    }
    int chores = 0;
    const auto fail = [&]() -> bool { throw std::runtime_error{std::to_string(++chores)}; };
    CHECK_THROWS_WITH(cpu->multiply_lone({storage.get(), 2, width}, {width, products, parts}, {}, fail), "1");
    CHECK(chores == 1);
  }
}

TEST_CASE("a sequel to lone products has the bits of a GLU and plain products, however many threads share them") {
  Random random{9};
  const TestFormat format = test_format<quant::Q8_0>();
  constexpr std::uint32_t width = 256;
  constexpr std::uint32_t hidden = 1056;
  const Matrix gate{random, format, hidden, width};
  const Matrix up{random, format, hidden, width};
  const Matrix down{random, format, width, hidden};
  std::vector values = random_floats(random, std::size_t{3} * width);
  std::array<detail::LonePart, 3> parts;
  for (std::uint16_t row = 0; row < 3; ++row)
    parts[row] = {{{gate.bytes.data(), up.bytes.data(), down.bytes.data()}, row, 1}, row};

  std::vector<float> expanded(std::size_t{3} * 2 * hidden);
  std::vector<float> results(std::size_t{2} * width);
  const detail::Activations gate_up{expanded.data(), 3, 2 * hidden, 2 * hidden};
  const std::array<detail::Product, 2> expansion{
      {{.format = &format.kernels, .weights = gate.bytes.data(), .out = gate_up.columns(0, hidden)},
       {.format = &format.kernels, .weights = up.bytes.data(), .out = gate_up.columns(hidden, hidden), .slice = 1}}};
  const std::array contraction{detail::Product{
      .format = &format.kernels, .weights = down.bytes.data(), .out = {results.data(), 2, width, width}, .slice = 2}};
  const auto plain = detail::make_cpu_device(1);
  const detail::DeviceMemory first = plain->allocate(plain->info().operand_bytes(3, width));
  const std::uint64_t second_bytes = plain->info().operand_bytes(2, hidden);
  const detail::DeviceMemory second = plain->allocate(second_bytes);
  const detail::Operand input =
      plain->fill({first.get(), 3, width, detail::Recipe::of({.in = {values.data(), 3, width, width}})});
  const detail::Gating gating{expansion[0].out.of_rows(0, 2), expansion[1].out.of_rows(0, 2), {}};
  const detail::Operand gated{second.get(), 2, hidden, detail::Recipe::of(gating)};
  plain->multiply(input, expansion);
  plain->multiply(plain->fill(gated), contraction);
  const std::array expected{expanded, results};

  for (const unsigned threads : {1, 2, 5, 12}) {
    const auto cpu = detail::make_cpu_device(threads);
    for (int round = 0; round < 20; ++round) {
      std::ranges::fill(expanded, 0);
      std::ranges::fill(results, 0);
      std::fill_n(second.get(), second_bytes, std::byte{});
      // Every other time, the needed parts are all there is.
      const std::span all = std::span{parts}.first(2 + round % 2);
      cpu->multiply_lone(input, {width, expansion, all}, {gated, {hidden, contraction, all.first(2)}}, {});
      CHECK(same_bits(results, expected[1]));
      CHECK(same_bits(expanded, expected[0]) == (all.size() == 3));
    }
  }
}

void check_groups(Rig& rig, Random& random, const Matrix& matrix, std::uint32_t tile_rows) {
  const std::vector matrices{matrix, Matrix{random, *matrix.format, matrix.rows, matrix.width},
                             Matrix{random, *matrix.format, matrix.rows, matrix.width}};
  const std::vector<std::uint32_t> counts{3, 1, tile_rows + 5, 2, tile_rows / 2 + 1};
  const std::vector values = lossless_activations(random, std::reduce(counts.begin(), counts.end()), matrix.width);
  std::vector<Expected> expected;
  for (std::size_t index = 0, row = 0; index < counts.size(); row += counts[index++]) {
    const std::vector own = slice(values, row * matrix.width, std::size_t{counts[index]} * matrix.width);
    std::array both{expected_products(rig, matrices[index % 3], own),
                    expected_products(rig, matrices[(index + 1) % 3], own)};
    for (std::size_t i = 0; i < both[1].size(); ++i)
      both[1][i] = {both[1][i].value + bias_of(index, i % matrix.rows), both[1][i].tolerance + 1e-7};
    for (std::size_t at = 0; at < both[0].size(); at += matrix.rows) {
      for (const auto& one : both) std::ranges::copy(slice(one, at, matrix.rows), std::back_inserter(expected));
    }
  }
  const std::vector actual = multiply_groups(rig, matrices, values, counts, tile_rows);
  check_close(actual, expected);

  // The third run gives the same bits when it is alone, and starts elsewhere in its tile.
  const std::vector alone =
      multiply_groups(rig, {matrices[2], matrices[0]}, slice(values, 4 * matrix.width, counts[2] * matrix.width),
                      std::span{counts}.subspan(2, 1), tile_rows, 2);
  CHECK(same_bits(alone, slice(actual, 4 * 2 * matrix.rows, alone.size())));
}

DEVICE_TEST(groups_have_their_own_matrices, "each group of rows goes through its own matrices, in tiles of any size") {
  for_each_matrix(rig,
                  {{1, 150, 2304},
                   {1, 5, 33024},
                   {1, 9, 100},
                   {16, 37, 768},
                   {16, 9, 100},
                   {32, 37, 768},
                   {64, 70, 256},
                   {128, 133, 256}},
                  [&](Random& random, const Matrix& matrix, std::uint32_t tile_rows) {
                    check_groups(rig, random, matrix, tile_rows);
                  });
}

GPU_TEST(routers_are_fused, "a norm, a router, a shared gate and the choice in one step agree with float64") {
  Random random{5};
  for (const auto [rows, width, experts, used] :
       {std::array{1U, 2048U, 128U, 8U}, {3U, 96U, 5U, 2U}, {8U, 4352U, 513U, 10U}}) {
    INFO(rows, " rows, ", experts, " experts");
    static const detail::FormatKernels f32 = detail::bind_format<quant::F32>();
    const std::vector values = random_floats(random, rows * width);
    const std::vector norm = random_floats(random, width);
    const std::vector weights = random_floats(random, (experts + 1) * width);
    const std::vector biases = random_floats(random, experts);
    std::vector<Expected> expected;
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t expert = 0; expert <= experts; ++expert) {
        double sum = 0;
        double squares = 0;
        for (std::size_t i = 0; i < width; ++i) {
          sum += double{values[row * width + i]} * norm[i] * weights[expert * width + i];
          squares += double{values[row * width + i]} * values[row * width + i];
        }
        sum /= std::sqrt(squares / width + 0.01);
        expected.push_back({expert < experts ? (sum + biases[expert]) / 2 : sum, 1e-4});
      }
    }

    const detail::Activations out{reinterpret_cast<float*>(rig.poisoned(expected.size() * sizeof(float))), rows,
                                  experts + 1, experts + 1};
    const auto* const matrix = reinterpret_cast<const std::byte*>(rig.upload(weights));
    const std::array<detail::Product, 2> products{
        {{.format = &f32, .weights = matrix, .bias = rig.upload(biases), .out = out.columns(0, experts), .scale = 0.5F},
         {.format = &f32, .weights = matrix + sizeof(float) * experts * width, .out = out.columns(experts, 1)}}};
    detail::Routing routing{products[0].out, used};
    routing.counters = rig.upload(std::vector<std::uint32_t>(rows));
    const detail::Normalization input{{rig.upload(values), rows, width, width}, nullptr, rig.upload(norm), 0.01F};
    routing.post = {rig.upload(std::vector<std::uint32_t>(rows * used)), input.in,
                    rig.upload(std::vector<float>(values.size())), rig.upload(std::vector<std::uint32_t>(rows))};
    // More routers in the same launch, with the opposite preferences.
    std::vector<detail::RouterWork> works{{input, products[0], products[1], routing}};
    while (works.size() < (rows == 1 ? detail::RouterWork::most_at_once : 2)) {
      detail::Product opposite = products[0];
      opposite.out = {rig.upload(std::vector<float>(rows * experts)), rows, experts, experts};
      opposite.scale = -static_cast<float>(1U << works.size()) / 2;
      works.push_back({input, opposite, {}, {opposite.out, used}});
      works.back().routing.counters = rig.upload(std::vector<std::uint32_t>(rows));
    }
    // The second launch depends on the counters that the first has left.
    for (const std::size_t count : {std::size_t{2}, works.size()}) {
      for (detail::RouterWork& work : works) work.routing.choices = rig.upload(std::vector<Choice>(rows * used));
      REQUIRE(rig->multiply_routed(std::span{works}.first(count)));
    }
    CHECK(rig.download(routing.post.input_copies, values.size()) == values);
    CHECK(rig.download(routing.post.copied, rows) == std::vector<std::uint32_t>(rows, 1));
    CHECK(std::ranges::equal(rig.download(routing.post.experts, rows * used),
                             rig.download(works[0].routing.choices, rows * used), {}, {},
                             [](const Choice& choice) { return choice.expert + 1U; }));
    std::vector logits = rig.download(out.data, expected.size());
    check_close(logits, expected);
    for (std::size_t row = rows; row-- > 0;) logits.erase(logits.begin() + row * (experts + 1) + experts);
    for (const detail::RouterWork& work : works) {
      std::vector own = logits;
      for (float& logit : own) logit *= 2 * work.scores.scale;
      CHECK(same_bits(rig.download(work.routing.choices, rows * used), route(rig, own, experts, used)));
    }
  }
}

/// For `rows` rows with `used` choices each. The second choice has no weights, and its results are given.
void check_fused_experts(Rig& rig, Random& random, const Matrix& square, std::uint32_t rows, std::uint32_t used) {
  const std::uint32_t choices = rows * used;
  const std::uint32_t hidden = square.width;
  const std::uint32_t width = square.rows;
  const detail::FormatKernels* const format = &square.format->kernels;
  const std::array downs{rig.upload(square.bytes), rig.upload(Matrix{random, *square.format, width, hidden}.bytes)};
  const std::array gates{rig.upload(Matrix{random, *square.format, hidden, 256}.bytes),
                         rig.upload(Matrix{random, *square.format, hidden, 256}.bytes)};
  std::vector<RowGroup> groups;
  std::vector<Choice> weights;
  for (std::uint32_t choice = 0; choice < choices; ++choice) {
    const RowGroup whole{{gates[choice % 2], gates[1 - choice % 2], downs[choice / 2 % 2]},
                         0,
                         0,
                         static_cast<std::uint16_t>(choice % 3)};
    groups.push_back((choice == 1 ? RowGroup{} : whole).of_rows(choice, 1));
    weights.push_back({0, random_floats(random, 1)[0]});
  }
  const detail::Grouping grouping{rig.upload(groups), choices, 1};
  const auto some = [&](std::uint32_t count, std::uint32_t columns) {
    return detail::Activations{rig.upload(random_floats(random, count * columns)), count, columns, columns};
  };
  Operand input = rig.blank_operand(choices, 256);
  input.recipe = detail::Recipe::of(detail::Normalization{some(choices, 256), nullptr, some(1, 256).data, 1});
  input.grouping = grouping;
  const std::array<detail::Product, 2> expansion{
      {{.format = format, .bias = some(3, hidden).data, .out = some(choices, hidden), .slice = 0},
       {.format = format, .bias = some(3, hidden).data, .out = some(choices, hidden), .slice = 1}}};
  const detail::Product down{.format = format, .bias = some(3, width).data, .out = some(choices, width), .slice = 2};
  const std::vector residual = random_floats(random, rows * width);
  detail::Mixing mixing{{rig.upload(residual), rows, width, width}, used, rig.upload(weights), down.out.data};
  mixing.shared = some(rows, width + 1);

  Operand gated = rig.blank_operand(choices, hidden);
  gated.grouping = grouping;
  REQUIRE(rig->multiply_gated(input, expansion[0], expansion[1], {}, gated));
  REQUIRE(rig->multiply_mixed(gated, down, mixing));
  const std::vector fused = rig.download(mixing.residual.data, residual.size());

  rig->multiply(input, expansion);
  gated.recipe = detail::Recipe::of(detail::Gating{expansion[0].out, expansion[1].out});
  rig->multiply(gated, {&down, 1});
  mixing.residual.data = rig.upload(residual);
  rig->mix(mixing);
  CHECK(std::ranges::none_of(fused, [](float value) { return std::isnan(value); }));
  CHECK(same_bits(fused, rig.download(mixing.residual.data, residual.size())));
}

GPU_TEST(experts_are_fused, "a row's experts in two launches give the bits of separate steps") {
  for_each_matrix(rig, {{8, 2050, 768}, {10, 300, 640}, {4, 700, 2880}, {2, 9, 14336}, {16, 40, 256}},
                  [&](Random& random, const Matrix& down, std::uint32_t used) {
                    if (down.format->rounds_activations())
                      check_fused_experts(rig, random, down, used == 8 ? 1 : 3, used);
                  });
}

}  // namespace
}  // namespace ntx::test
