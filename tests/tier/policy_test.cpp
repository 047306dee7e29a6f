#include <random>

#include "ntx/plan/canonical_plan.hpp"
#include "ntx/tier/auto.hpp"
#include "ntx/tier/cache_rule.hpp"
#include "support/support.hpp"

using namespace ntx;
using namespace ntx::tier;

TEST_CASE("Adaptive covers every row and fills each budget to within a row") {
  std::mt19937 random{1};
  for (int round = 0; round < 500; ++round) {
    std::vector<Tensor> tensors(1 + random() % 40);
    for (Tensor& tensor : tensors)
      tensor = {"t", 0, static_cast<std::uint32_t>(1 + random() % 5000), 1 + random() % 9000};
    const std::uint64_t total = count_bytes(place_all(tensors, Tier::ram), tensors).total();
    const Budget budget{random() % (total * 5 / 4 + 1), random() % total};
    const Bytes bytes = count_bytes(detail::canonical_plan(Adaptive::plan(tensors, budget, {}), tensors), tensors);
    REQUIRE(bytes.total() == total);
    REQUIRE(bytes.vram <= budget.vram);
    REQUIRE(bytes.ram <= budget.ram);
    REQUIRE((bytes.vram == total || budget.vram - bytes.vram < 9000));
    REQUIRE((bytes.disk == 0 || budget.ram - bytes.ram < 9000));
  }
}

TEST_CASE("overflow is spread evenly over the depth") {
  std::vector<Tensor> tensors;
  for (std::uint32_t layer = 0; layer < 80; ++layer) {
    for (const std::uint32_t rows : {8192, 1024, 1024, 8192, 28672, 28672, 28672})
      tensors.push_back({"t", layer, rows, 4608});
  }
  std::array<Bytes, 80> layers;
  const Plan plan = Auto{}.plan(tensors, {gib(22), gib(7)}, {});
  for (const Range& range : plan.ranges) layers.at(tensors[range.tensor].layer)[range.tier] += range.rows * 4608ULL;
  const Bytes all = count_bytes(plan, tensors);
  for (const Bytes& layer : layers) {
    CHECK(layer.ram * 80.0 / all.ram == doctest::Approx(1).epsilon(0.05));
    CHECK(layer.disk * 80.0 / all.disk == doctest::Approx(1).epsilon(0.05));
  }
}

TEST_CASE("Resident and Streaming follow the device") {
  const std::vector<Tensor> tensors{{"t", 0, 10, 100}};
  const auto placed = [&](const Auto& policy, Tier nearest) {
    const Bytes bytes = count_bytes(policy.plan(tensors, {5000, 300, nearest}, {}), tensors);
    return std::array{bytes.vram, bytes.ram, bytes.disk};
  };
  using Sizes = std::array<std::uint64_t, 3>;
  CHECK(placed(Resident{}, Tier::vram) == Sizes{1000, 0, 0});
  CHECK(placed(Resident{}, Tier::ram) == Sizes{0, 1000, 0});
  CHECK(placed(Streaming{}, Tier::vram) == Sizes{0, 300, 700});
  CHECK(placed(Streaming{}, Tier::ram) == Sizes{0, 0, 1000});
}

TEST_CASE("the CPU's share follows the speeds and the batch") {
  std::vector<Tensor> tensors;
  for (std::uint32_t layer = 0; layer <= 80; ++layer) tensors.push_back({"t", layer, 100000, 5000});
  const auto shares = [&](std::uint64_t vram, const Speeds& speeds, Tier nearest = Tier::vram) {
    return Adaptive::plan(tensors, {vram, gib(64), nearest}, speeds).cpu_shares;
  };
  const Speeds server{
      .gpu = 3e12, .link = 50e9, .host = 100e9, .link_shared = 50e9, .host_shared = 100e9, .host_row = 400e9};
  const auto balanced = shares(gib(22), server);
  CHECK(balanced[0] == doctest::Approx(100.0 / 150).epsilon(0.03));
  CHECK(std::ranges::is_sorted(balanced, std::greater{}));
  CHECK(balanced.back() < 0.25);
  CHECK(shares(gib(22), {.link = 3e9, .host = 40e9})[0] > 0.9);
  CHECK(shares(gib(22), {.link = 50e9, .host = 1e9})[0] == 0);
  CHECK(shares(gib(64), server)[0] == 0);
  CHECK(shares(0, server, Tier::ram)[0] == 0);
}

TEST_CASE("a pass takes as long as its slowest channel") {
  const std::vector<Tensor> tensors{{"t", 0, 30, 1'000'000'000}};
  const Plan plan{{{0, 0, 20, Tier::vram}, {0, 20, 8, Tier::ram}, {0, 28, 2, Tier::disk}}};
  const auto time = [&](const Speeds& speeds, double share) {
    return PassCost{plan, tensors, Tier::vram, complete(speeds, typical_speeds)}.time(share);
  };
  CHECK(time({.link = 5e9, .disk = 2e9}, 0).seconds == doctest::Approx(2));
  CHECK(time({.link = 5e9, .disk = 2e9}, 0).bottleneck == "PCIe");
  CHECK(time({.link = 5e9, .disk = 2e9}, 1).seconds == doctest::Approx(1));
  CHECK(time({.link = 5e9, .disk = 2e9}, 1).bottleneck == "disk");
  CHECK(time({.link = 50e9, .host = 1e9, .disk = 2e9}, 1).bottleneck == "CPU");
}

TEST_CASE("typical routers give the hit rates that docs/performance.md has for a trained mixture") {
  struct Measured {
    std::uint64_t cached;  // In percent, like the least and the most hits of three texts.
    double least, most;
  };
  for (const auto [cached, least, most] : {Measured{13, 25, 30}, {24, 41, 49}, {45, 66, 76}, {67, 85, 92}}) {
    const Bytes held{0, cached, 100 - cached};
    const double hits = 100 * hit_rate(held, Tier::ram, 8.0 / 32, Routers::typical);
    CHECK(hits >= least);
    CHECK(hits <= most);
    CHECK(100 * hit_rate(held, Tier::ram, 8.0 / 32, Routers::even) == doctest::Approx(cached));
  }
}

TEST_CASE("one row reaches its own experts, and many rows reach all, however they are cached") {
  for (const Routers routers : {Routers::even, Routers::typical}) {
    for (const double used : {1.0, 0.5, 1.0 / 16, 1.0 / 512}) {
      for (const Bytes held : {Bytes{gib(1), gib(2), gib(5)}, {mib(1), 0, gib(9)}, {0, gib(8), 0}}) {
        CHECK(bytes_reached(held, used, 1, routers).total() == doctest::Approx(used * held.total()));
        for (const Tier tier : {Tier::vram, Tier::ram, Tier::disk})
          CHECK(bytes_reached(held, used, 1U << 20, routers)[tier] == doctest::Approx(held[tier]));
      }
    }
  }
}

TEST_CASE("a wrong plan is refused by tensor and row") {
  const std::vector<Tensor> tensors{{"first", 0, 10, 1}};
  const auto refusal = [&](const Plan& plan) { return test::error_of([&] { detail::canonical_plan(plan, tensors); }); };
  CHECK_CONTAINS(refusal({{{0, 0, 4}, {0, 5, 5}}}), "leaves out row 4 of 'first'");
  CHECK_CONTAINS(refusal({{{0, 0, 6}, {0, 5, 5}}}), "repeats row 5 of 'first'");
  CHECK_CONTAINS(refusal({{{0, 0, 11}}}), "goes past the last row");
  CHECK_CONTAINS(refusal({{{0, 0, 10}, {1, 0, 1}}}), "names tensor 1 of 1");
  CHECK_CONTAINS(refusal({{{0, 0, 10}}, {1.5}}), "a share of 1.5");
  CHECK(detail::canonical_plan({{{0, 4, 6}, {0, 0, 4}}}, tensors).ranges == std::vector<Range>{{0, 0, 10}});
}

TEST_CASE("the stock cache rule pays for a copy with a lead of three uses, or against an expert that is not in use") {
  const RecentAndFrequent rule;
  const auto used = [&](double times, double when) { return rule.after_use(0, times, when); };
  CHECK(rule.pays_to_move(used(1, 1), 0, 1));
  CHECK_FALSE(rule.pays_to_move(used(3.9, 1000), used(1, 1000), 1000));
  CHECK(rule.pays_to_move(used(4.1, 1000), used(1, 1000), 1000));
  CHECK_FALSE(rule.pays_to_move(used(1, 1000), used(1, 1000 - 159), 1000));
  CHECK(rule.pays_to_move(used(1, 1000), used(1, 1000 - 161), 1000));
}
