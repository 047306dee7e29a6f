#include <utility>

#include "device/matrix.hpp"
#include "device/scene.hpp"

namespace ntx::test {
namespace {

struct Outcome {
  std::vector<float> out;
  Plane keys;
  Plane values;
};

/// Some shapes get a scale of their own, as Granite has.
double score_scale(const AttentionShape& shape) { return (shape.kv_heads == 2 ? 0.5 : 1) / std::sqrt(shape.head_size); }

/// Runs the scene's rows in batches of up to `batch_rows`.
Outcome run(Rig& rig, const Scene& scene, std::uint32_t batch_rows = UINT32_MAX) {
  const AttentionShape& shape = scene.shape;
  detail::Attention attention{.shape = shape,
                              .cell_list = rig.upload(scene.cell_list),
                              .keys = {rig.upload(scene.keys.bytes)},
                              .values = {rig.upload(scene.values.bytes)},
                              .scale = static_cast<float>(score_scale(shape)),
                              .sinks = rig.upload(scene.sinks),
                              .gates = !scene.gates.empty(),
                              .keys_are_values = scene.keys_are_values,
                              .separate_lists = scene.separate_lists};
  if (!scene.key_norm.empty())
    attention.norms = {rig.upload(scene.query_norm), rig.upload(scene.key_norm), scene.epsilon, scene.norms_values};
  Outcome outcome{{}, scene.keys, scene.values};
  for (std::size_t first = 0; first < scene.views.size(); first += batch_rows) {
    const std::uint32_t rows = std::min<std::size_t>(batch_rows, scene.views.size() - first);
    const std::vector views = slice(scene.views, first, rows);
    const std::vector projected = scene.projected(first, rows);
    const auto width = static_cast<std::uint32_t>(projected.size() / rows);
    attention.qkv = {rig.upload(projected), rows, width, width};
    attention.rotations = rig.upload(slice(scene.rotations, first * shape.rotated_pairs, rows * shape.rotated_pairs));
    attention.views = rig.upload(views);
    attention.most_visible = std::ranges::max(views, {}, &detail::RowView::visible).visible();
    attention.scratch = rig.poisoned(rig->info().attention_scratch_bytes(shape, rows));
    const detail::Operand out = rig.blank_operand(rows, shape.heads * shape.head_size, shape.head_size);
    rig->attend(attention, out);
    const std::vector values = rig.values_of(out);
    std::ranges::copy(values, std::back_inserter(outcome.out));
    if (std::ranges::none_of(values, [](float value) { return std::isnan(value); })) check_quantized_form(rig, out);
  }
  outcome.keys.bytes = rig.download(attention.keys.data, shape.cache_bytes());
  outcome.values.bytes = rig.download(attention.values.data, shape.cache_bytes());
  rig.free_memory();
  return outcome;
}

/// The rows' cells hold their heads from `first_head` on, and no other cell has changed.
void check_cache(const Scene& scene, std::uint32_t first_head, Plane before, Plane after) {
  const bool halves = scene.shape.cache_type == CacheType::f16;
  const double largest = halves ? 65504 : detail::CachePlane::largest_q8_0;
  std::vector<float> stored;
  std::vector<Expected> expected;
  for (std::size_t row = 0; row < scene.views.size(); ++row) {
    for (std::uint32_t kv_head = 0; kv_head < scene.shape.kv_heads; ++kv_head) {
      const std::size_t at = scene.offset(kv_head, scene.views[row].cell);
      std::vector head = scene.head(row, first_head + kv_head);
      for (double& number : head) number = std::clamp(number, -largest, largest);
      for (std::size_t i = 0; i < head.size(); ++i) {
        const auto half_level = [&] {
          const auto group = std::span{head}.subspan(i / Plane::group * Plane::group, Plane::group);
          return std::max(std::ranges::max(group), -std::ranges::min(group)) / 254 * 1.001;
        };
        expected.push_back({head[i], std::abs(head[i]) * 0x1p-11 + 1e-6 + (halves ? 0 : half_level())});
        stored.push_back(after.at(at + i));
      }
      for (Plane* plane : {&before, &after}) plane->set_head(at, std::vector<float>(head.size()));
    }
  }
  check_close(stored, expected);
  CHECK(same_bits(before.bytes, after.bytes));
}

/// Reads the device's own cache, since a key that falls near a tie may round either way.
std::vector<double> expected_head(const Scene& scene, const Outcome& outcome, std::size_t row, std::uint32_t head) {
  const AttentionShape& shape = scene.shape;
  const detail::RowView& view = scene.views[row];
  const std::vector query = scene.head(row, head);
  const auto offset = [&](std::uint32_t position) {
    return scene.offset(head / (shape.heads / shape.kv_heads), scene.cell_list[view.entry(position)]);
  };
  std::vector<double> scores(view.visible());
  for (std::uint32_t position = 0; position < scores.size(); ++position) {
    const std::size_t at = offset(position);
    for (std::uint32_t i = 0; i < shape.head_size; ++i) scores[position] += query[i] * outcome.keys.at(at + i);
  }
  const double top = std::ranges::max(scores);
  std::vector<double> mix(shape.head_size);
  double total = scene.sinks.empty() ? 0 : std::exp(scene.sinks[head] - top * score_scale(shape));
  for (std::uint32_t position = 0; position < scores.size(); ++position) {
    const std::size_t at = offset(position);
    const double weight = std::exp((scores[position] - top) * score_scale(shape));
    total += weight;
    for (std::uint32_t i = 0; i < shape.head_size; ++i) mix[i] += weight * outcome.values.at(at + i);
  }
  for (std::size_t i = 0; i < mix.size(); ++i)
    mix[i] /=
        total * (scene.gates.empty() ? 1 : 1 + std::exp(-scene.gates[(row * shape.heads + head) * mix.size() + i]));
  return mix;
}

void check_scene(Rig& rig, const Scene& scene, double looseness = 1) {
  const Outcome outcome = run(rig, scene);
  check_cache(scene, scene.shape.heads, scene.keys, outcome.keys);
  check_cache(scene, scene.shape.heads + scene.shape.kv_heads, scene.values, outcome.values);
  // The GPU rounds queries and weights to F16, and both devices round what they decode from Q8_0.
  const double tolerance = looseness * (rig.on_gpu() || scene.shape.cache_type == CacheType::q8_0 ? 3e-3 : 1e-5);
  std::vector<Expected> expected;
  for (std::size_t row = 0; row < scene.views.size(); ++row) {
    for (std::uint32_t head = 0; head < scene.shape.heads; ++head) {
      for (const double value : expected_head(scene, outcome, row, head)) expected.push_back({value, tolerance});
    }
  }
  check_close(outcome.out, expected);
}

constexpr AttentionShape shapes[] = {
    {4, 4, 16, 8, RopePairing::adjacent, 801},
    {9, 3, 64, 32, RopePairing::adjacent, 801},
    {4, 2, 96, 24, RopePairing::halves, 801},
    {2, 1, 100, 50, RopePairing::adjacent, 801},
    {8, 1, 128, 64, RopePairing::halves, 801},
    {14, 1, 20, 3, RopePairing::adjacent, 801},
    {2, 2, 256, 128, RopePairing::halves, 801},
    {8, 1, 512, 256, RopePairing::halves, 801},
    {3, 1, 320, 32, RopePairing::halves, 801, CacheType::q8_0},
    {20, 1, 32, 0, RopePairing::halves, 801},
    {14, 2, 64, 32, RopePairing::halves, 801},
    {10, 2, 128, 64, RopePairing::halves, 801},
    {4, 2, 64, 32, RopePairing::adjacent, 801, CacheType::q8_0},
    {3, 1, 96, 24, RopePairing::halves, 801, CacheType::q8_0},
    {8, 2, 128, 64, RopePairing::adjacent, 801, CacheType::q8_0},
    {2, 1, 160, 80, RopePairing::halves, 801, CacheType::q8_0},
};

DEVICE_TEST(decoding_is_right, "one row attends to its history") {
  for (const AttentionShape& shape : shapes) {
    for (const std::uint32_t length : {0, 1, 31, 32, 127, 256, 700}) {
      INFO("head size ", shape.head_size, ", history ", length);
      Scene scene{shape, length};
      scene.add_row(scene.add_history(length));
      check_scene(rig, scene);
    }
  }
}

DEVICE_TEST(few_rows_are_right, "a few rows attend, as in checking a draft") {
  for (const AttentionShape& shape : shapes) {
    for (const auto& [length, rows] : {std::pair{0, 4}, {90, 2}, {250, 3}, {700, 4}}) {
      INFO("head size ", shape.head_size, ", history ", length, ", ", rows, " rows");
      Scene scene{shape, 1};
      Cells path = scene.add_history(length);
      for (int row = 0; row < rows; ++row) path = scene.add_row(path);
      check_scene(rig, scene);
    }
  }
}

DEVICE_TEST(prompts_are_right, "each row of a prompt sees the rows before it") {
  for (const AttentionShape& shape : shapes) {
    for (const std::uint32_t length : {0, 90}) {
      INFO("head size ", shape.head_size, ", history ", length);
      Scene scene{shape, length};
      Cells path = scene.add_history(length);
      for (int row = 0; row < 70; ++row) path = scene.add_row(path);
      check_scene(rig, scene);
    }
  }
}

DEVICE_TEST(variants_are_right, "attention has sinks, gates, normed values, and keys for values") {
  for (const AttentionShape& shape : {AttentionShape{16, 2, 64, 32, RopePairing::halves, 801},
                                      {12, 1, 256, 32, RopePairing::halves, 801},
                                      {4, 2, 512, 256, RopePairing::halves, 801}}) {
    for (const auto& [length, rows] : {std::pair{0, 1}, {700, 1}, {400, 3}, {20, 19}}) {
      INFO("head size ", shape.head_size, ", history ", length, ", ", rows, " rows");
      Scene scene{shape, 1};
      Cells path = scene.add_history(length);
      for (int row = 0; row < rows; ++row) path = scene.add_row(path);
      scene.add_head_norms();
      scene.sinks = random_floats(scene.random, shape.heads, 7);
      scene.gates = random_floats(scene.random, std::size_t{shape.heads} * shape.head_size * rows, 3);
      scene.norms_values = true;
      check_scene(rig, scene);
      scene.separate_lists = true;
      scene.use_keys_as_values();
      check_scene(rig, scene);
    }
  }
}

DEVICE_TEST(long_contexts_are_right, "rows attend to a context of thousands") {
  for (const CacheType type : {CacheType::f16, CacheType::q8_0}) {
    for (const int rows : {1, 2, 8, 9, 33}) {
      INFO(rows, " rows");
      Scene scene{{4, 1, 128, 64, RopePairing::adjacent, 4500, type}, 1};
      Cells path = scene.add_history(4400);
      for (int row = 0; row < rows; ++row) path = scene.add_row(path, 4401);
      check_scene(rig, scene);
    }
  }
}

DEVICE_TEST(long_prompts_are_right, "512 rows of a prompt share one list of cells") {
  for (const std::uint32_t size : {64, 96, 128}) {
    INFO("head size ", size);
    Scene scene{{3, 1, size, size / 2, RopePairing::adjacent, 600}, 1};
    Cells path = scene.add_history(50);
    for (int row = 0; row < 512; ++row) path = scene.add_row(path);
    scene.cell_list = path;
    for (detail::RowView& view : scene.views) view = {.cell = view.cell, .trunk_count = view.trunk_count};
    check_scene(rig, scene);
  }
}

DEVICE_TEST(nan_stays_in_its_sequence, "a NaN among one sequence's values reaches it and no other") {
  for (const CacheType type : {CacheType::f16, CacheType::q8_0}) {
    Scene scene{{2, 1, 64, 32, RopePairing::adjacent, 99, type}, 1};
    scene.add_row(scene.add_history(5));
    scene.qkv.back() = NAN;
    scene.add_row(scene.add_history(5));
    const std::vector out = run(rig, scene).out;
    const auto is_nan = [](float value) { return std::isnan(value); };
    CHECK(std::ranges::any_of(std::span{out}.first(128), is_nan));
    CHECK(std::ranges::none_of(std::span{out}.last(128), is_nan));
  }
}

/// Three sequences, one of them a tree, whose rows list `trunk` cells as their trunk.
Scene forest(const AttentionShape& shape, unsigned cell_order, std::uint32_t trunk) {
  Scene scene{shape, cell_order};
  const Cells root = scene.add_row(scene.add_history(300), trunk);
  scene.add_row({});
  const Cells left = scene.add_row(root, trunk);
  const Cells right = scene.add_row(root, trunk);
  scene.add_row(scene.add_row(scene.add_history(40)));
  scene.add_row(scene.add_row(left, trunk), trunk);
  scene.add_row(right, trunk);
  return scene;
}

DEVICE_TEST(trees_are_right, "rows of trees and of several sequences see only their own paths") {
  for (const AttentionShape& shape : shapes) {
    INFO("head size ", shape.head_size);
    check_scene(rig, forest(shape, 1, 301));
  }
}

DEVICE_TEST(head_norms_are_right, "head norms come before the rotation for one row or many") {
  for (const AttentionShape& shape : shapes) {
    for (const auto& [length, rows] : {std::pair{0U, 1}, {40U, 1}, {700U, 1}, {40U, 2}, {10U, 37}}) {
      INFO("head size ", shape.head_size, ", history ", length, ", ", rows, " rows");
      Scene scene{shape, length};
      scene.add_head_norms();
      Cells path = scene.add_history(length);
      for (int row = 0; row < rows; ++row) path = scene.add_row(path);
      check_scene(rig, scene);
    }
  }
}

DEVICE_TEST(large_biases_are_safe, "biases whose product is beyond F16 leave the scores apart") {
  // Qwen2 has such biases, in columns that hardly turn.
  Scene scene{{7, 1, 128, 60, RopePairing::halves, 99}, 1};
  Cells path;
  for (int row = 0; row < 40; ++row) path = scene.add_row(path);
  for (std::size_t head = 0; head < scene.qkv.size() / 128; ++head) {
    if (head % 9 < 8) scene.qkv[head * 128 + 127] = head % 9 < 7 ? 256 : 400;
  }
  // Such a product is 2^-7 from the next float, which makes 6e-3 the bound for both devices.
  check_scene(rig, scene, rig.on_gpu() ? 2 : 600);
}

DEVICE_TEST(large_values_saturate, "keys and values beyond F16 saturate") {
  for (const auto& [type, largest] : {std::pair{CacheType::f16, 65504}, {CacheType::q8_0, 127 * 512}}) {
    Scene scene{{4, 4, 32, 16, RopePairing::adjacent, 9, type}, 1};
    scene.add_row({});
    for (float& value : scene.qkv) value = std::copysign(1e6F, value);
    scene.rotations.assign(scene.rotations.size(), {1, 0});
    const Outcome outcome = run(rig, scene);
    check_cache(scene, scene.shape.heads, scene.keys, outcome.keys);
    check_cache(scene, scene.shape.heads + scene.shape.kv_heads, scene.values, outcome.values);
    for (const float value : outcome.out) CHECK(std::abs(value) == doctest::Approx(largest));
  }
}

DEVICE_TEST(large_scores_are_safe, "scores whose exponentials overflow a float are safe") {
  Scene scene{shapes[1], 1};
  scene.add_row(scene.add_history(200));
  for (float& query : std::span{scene.qkv}.first(scene.shape.heads * scene.shape.head_size)) query *= 30;
  check_scene(rig, scene, 10);
}

CPU_TEST(layout_changes_nothing, "attention gives the same bits for any cells and trunk and batch and threads") {
  for (const AttentionShape& shape : shapes) {
    INFO("head size ", shape.head_size);
    const std::vector expected = run(rig, forest(shape, 1, 301)).out;
    CHECK(same_bits(run(rig, forest(shape, 2, 77)).out, expected));
    for (const unsigned threads : {1, 5}) {
      Rig other{rig.kind(), threads};
      CHECK(same_bits(run(other, forest(shape, 3, UINT32_MAX), 1).out, expected));
    }
  }
}

CPU_TEST(large_heads_are_refused, "a head beyond the largest size is refused") {
  Scene scene{{1, 1, 514, 0, RopePairing::adjacent, 1}, 1};
  scene.add_row({});
  CHECK_CONTAINS(error_of<DeviceError>([&] { run(rig, scene); }), "at most 512");
}

}  // namespace
}  // namespace ntx::test
