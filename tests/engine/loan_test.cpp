// The scratch that the expert cache borrows. experts_test.cpp checks that no pass writes over an expert there.
#include "ntx/weights/experts/loan.hpp"

#include <doctest/doctest.h>

using namespace ntx;
using namespace ntx::detail;

TEST_CASE("a pass takes back only the scratch that its rows need, and the other experts keep their slots") {
  constexpr std::uint64_t slot = 3 * segment_alignment;
  const Slice slice{{0, 0, segment_alignment}};
  const ExpertSet experts{{.layers = 1, .experts = 16, .used = 1}, std::vector(16, Expert{slice, slice, slice})};
  std::byte in_ram{};
  ExpertCache cache{experts, std::vector(16, ExpertSlots{nullptr, &in_ram}),
                    AnyCacheRule::of(tier::RecentAndFrequent{})};
  std::vector<std::byte> scratch(13 * slot);
  const std::array arrays{
      IdleScratch{std::span{scratch}.first(9 * slot), {{64, slot}, {128, 3 * slot}, {256, 5 * slot + 1}}},
      IdleScratch{std::span{scratch}.last(4 * slot), {{64, 2 * slot}, {128, 2 * slot}, {256, 5 * slot}}}};
  ScratchLoan loan{experts, arrays};

  using Places = std::vector<std::uint64_t>;
  const auto filled = [&] {
    Places places;
    for (ExpertId id = 0; id < 16; ++id) {
      if (const std::byte* data = cache.slots(id).vram) places.push_back((data - scratch.data()) / slot);
    }
    std::ranges::sort(places);
    return places;
  };
  const auto use_all = [&] {
    cache.start_turn();
    for (ExpertId id = 0; id < 16; ++id) cache.use(id, 1);
    for (ExpertId id = 0; id < 16; ++id) {
      if (cache.slots(id).vram == nullptr) cache.promote(id, ExpertCache::Copy::needed);
    }
    return filled();
  };

  CHECK(loan.settle(1, cache));
  CHECK(use_all() == Places{1, 2, 3, 4, 5, 6, 7, 8, 11, 12});
  CHECK_FALSE(loan.settle(64, cache));
  CHECK(loan.settle(65, cache));
  CHECK(filled() == Places{3, 4, 5, 6, 7, 8, 11, 12});
  CHECK(loan.settle(256, cache));
  CHECK(use_all() == Places{6, 7, 8});
  CHECK(loan.settle(100, cache));
  CHECK(filled() == Places{6, 7, 8});
  // Slots that are still empty go back too.
  CHECK(loan.settle(257, cache));
  CHECK(use_all().empty());
  CHECK(loan.settle(4, cache));
  CHECK(use_all().size() == 10);
}
