// The scratch and the slots for states that the expert cache borrows. experts_test.cpp checks that no long pass writes
// over an expert in its scratch.
#include "ntx/weights/experts/loan.hpp"

#include <set>

#include "mixtures.hpp"
#include "ntx/convert/named_shapes.hpp"
#include "ntx/model/state_lender.hpp"

using namespace ntx;
using namespace ntx::detail;
using namespace ntx::test;

namespace {

std::filesystem::path hybrid(const std::string& name = "tiny-qwen35moe") {
  return model_file("Q8_0", convert::find_shape(name).shape);
}

Options with_checkpoints() {
  Options options = roomy();
  options.checkpoints = 4;
  return options;
}

/// For so long that the slots which this does not use are lent.
std::vector<float> decode(Engine<>& engine, SequenceId sequence = 0) {
  std::vector<float> logits;
  for (const Token token : some_tokens(StateLender::patience + 8, engine.length(sequence)))
    std::ranges::copy(engine.feed({&token, 1}, sequence), std::back_inserter(logits));
  return logits;
}

/// Comes back to checkpoints and to a sequence's end, and writes over states that are waiting.
std::vector<float> come_back(Engine<>& engine) {
  std::vector<float> logits;
  for (unsigned turn = 0; turn < 3; ++turn) {
    engine.feed(some_tokens(20, turn));
    const std::uint32_t before_last = engine.length(0) - 1;
    engine.share(0, 1, engine.length(0));
    for (const SequenceId sequence : {0, 1, 0}) std::ranges::copy(decode(engine, sequence), std::back_inserter(logits));
    engine.truncate(0, before_last);
    std::ranges::copy(decode(engine), std::back_inserter(logits));
  }
  return logits;
}

/// Two conversations, of which the context holds one.
std::vector<Token> take_turns(Engine<>& engine) {
  engine.truncate(0, 0);
  engine.truncate(1, 0);
  Scheduler scheduler = engine.scheduler({.prompt_cache = {.ram = mib(64)}});
  std::array texts{some_tokens(270, 1), some_tokens(260, 2)};
  for (unsigned turn = 0; turn < 4; ++turn) {
    std::vector<Token>& text = texts.at(turn % 2);
    scheduler.submit({text, {.max_tokens = 50, .sampling = {.temperature = 0}, .ignore_end = true}}, {.owner = "one"});
    std::vector<TokenEvent> events;
    while (!scheduler.idle()) events = scheduler.step();
    const Generation answer = events.back().result.value_or(Generation{});
    CHECK(answer.reused_tokens == (turn < 2 ? 0 : text.size() - 10));
    std::ranges::copy(answer.tokens, std::back_inserter(text));
    std::ranges::copy(some_tokens(9, turn), std::back_inserter(text));
  }
  std::ranges::copy(texts[1], std::back_inserter(texts[0]));
  return texts[0];
}

void check_states_come_back(const std::filesystem::path& path, const MakeDevice& device) {
  Engine<> resident{path, with_checkpoints(), tier::Resident{}, {}, device()};
  CHECK(resident.placement().ram.checkpoints == 0);
  const std::vector<float> logits = come_back(resident);
  const std::vector<Token> tokens = take_turns(resident);
  std::set<std::uint32_t> places;
  for (int tenths = 2; tenths < 30 && !places.contains(4); ++tenths) {
    const double ram = tenths / 10.0;
    CAPTURE(ram);
    Engine<> engine{path, with_caches(path, device, with_checkpoints(), 0.5, ram), {}, {}, device()};
    CHECK(engine.placement().ram.total() <= engine.placement().ram.budget);
    if (!places.insert(engine.placement().layout.parked_states).second) continue;
    CHECK(same_bits(come_back(engine), logits));
    CHECK(take_turns(engine) == tokens);
    CHECK(engine.replayed_tokens() == resident.replayed_tokens());
  }
  // RAM has had room for all, for some and for none.
  CHECK(places.size() >= 3);
}

}  // namespace

TEST_CASE("late device: states come back with their bits from RAM, while experts have had their slots") {
  check_states_come_back(hybrid(), late());
  check_states_come_back(hybrid("tiny-qwen4exp"), late(Pinning::nothing));
}

TEST_CASE("cuda: states come back with their bits from RAM, while experts have had their slots") {
  if (has_gpu()) check_states_come_back(hybrid(), test::cuda);
}

TEST_CASE("late device: experts fill the slots of checkpoints that are in use") {
  const std::filesystem::path path = hybrid();
  Engine<> engine{path, with_caches(path, late(), with_checkpoints(), 0.7, 3), {}, {}, late()()};
  const auto missed = [&] {
    const std::uint64_t before = engine.expert_traffic().found.ram;
    decode(engine);
    return engine.expert_traffic().found.ram - before;
  };
  for (unsigned turn = 0; turn < 4; ++turn) engine.feed(some_tokens(10, turn));
  const std::uint32_t before_last = engine.length(0) - 1;
  CHECK(missed() > 0);
  for (int count = 0; count < 3; ++count) decode(engine);
  CHECK(missed() == 0);
  engine.truncate(0, before_last);
  decode(engine);
  CHECK(engine.replayed_tokens() == 0);
}

TEST_CASE("an owner takes back only the slots that it needs, and the other experts keep theirs") {
  constexpr std::uint64_t slot = 3 * segment_alignment;
  const Slice slice{{0, 0, segment_alignment}};
  const ExpertSet experts{{.layers = 1, .experts = 16, .used = 1}, std::vector(16, Expert{slice, slice, slice})};
  std::byte in_ram{};
  ExpertCache cache{experts, std::vector(16, ExpertSlots{nullptr, &in_ram}),
                    AnyCacheRule::of(tier::RecentAndFrequent{})};
  std::vector<std::byte> scratch(11 * slot + 1);
  std::uint32_t layer = 0;
  Loan first{experts, std::span{scratch}.first(8 * slot), layer};
  Loan second{experts, std::span{scratch}.subspan(8 * slot), layer};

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

  CHECK(use_all().empty());
  CHECK_FALSE(first.settle(0, cache));
  CHECK_FALSE(second.settle(slot, cache));
  CHECK(use_all() == Places{0, 1, 2, 3, 4, 5, 6, 7, 9, 10});
  CHECK_FALSE(first.settle(0, cache));
  CHECK(first.settle(2 * slot, cache));
  CHECK(filled() == Places{2, 3, 4, 5, 6, 7, 9, 10});
  CHECK(first.settle(4 * slot + 1, cache));
  CHECK(second.settle(3 * slot + 1, cache));
  CHECK(use_all() == Places{5, 6, 7});
  CHECK_FALSE(first.settle(slot, cache));
  CHECK(filled() == Places{5, 6, 7});
  // Slots that are still empty go back too.
  CHECK(first.settle(8 * slot, cache));
  CHECK(use_all().empty());
}
