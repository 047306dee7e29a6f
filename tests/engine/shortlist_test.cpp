// MTP drafts over a vocabulary that is large enough for a shortlist.
#include "ntx/model/shortlist.hpp"

#include "drafts.hpp"
#include "late_device.hpp"
#include "ntx/convert/named_shapes.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

constexpr std::uint32_t vocabulary = 66000;

std::filesystem::path wide_model(const std::string& name, const std::string& type) {
  convert::Shape shape = convert::find_shape(name).shape;
  shape.mtp = true;
  shape.width = 1024;
  shape.vocabulary = vocabulary;
  return model_file(type, shape);
}

const std::filesystem::path& usual_model() {
  static const std::filesystem::path path = wide_model("tiny-qwen35", "Q4_K_M");
  return path;
}

Options on(DeviceChoice device) {
  Options options = speculating({.depth = 3, .nodes = 5, .mtp = true});
  options.device = device;
  return options;
}

/// The best after each of some guesses, which are the second level of a tree after 20 tokens.
std::vector<std::vector<ScoredToken>> draft(Engine<>& engine, std::span<const Token> guesses, std::uint32_t count,
                                            std::uint32_t tokens) {
  const Row root{7, 20};
  engine.model().start_draft({&root, 1}, count, tokens, detail::Branches::dropped);
  engine.model().finish_draft();
  std::vector<Row> rows;
  for (const Token token : guesses) rows.push_back({token, 21, 0, 0});
  engine.model().start_draft(rows, count, tokens, detail::Branches::kept);
  std::vector<std::vector<ScoredToken>> best;
  const std::vector<ScoredToken> all = engine.model().finish_draft();
  for (auto first = all.begin(); first != all.end(); first += count) best.emplace_back(first, first + count);
  engine.truncate(0, 20);
  return best;
}

/// Four rows score the whole vocabulary, and fewer their shortlists. Random weights give no token a lead as trained
/// ones do, so more of the best are overlooked here. By chance alone, 15% would be found.
void check_shortlists(Engine<>& engine, float tolerance) {
  constexpr std::uint32_t count = 16;
  engine.feed(some_tokens(20));
  std::size_t found = 0;
  std::size_t sought = 0;
  for (const std::uint32_t tokens : {vocabulary, 40000U, 9000U}) {
    const std::vector guesses = some_tokens(4, tokens);
    const auto whole = draft(engine, guesses, 256, tokens);
    for (std::size_t rows = 1; rows <= detail::ShortlistLayout::most_rows; ++rows) {
      const auto listed = draft(engine, std::span{guesses}.first(rows), count, tokens);
      for (std::size_t row = 0; row < rows; ++row) {
        INFO("row ", row, " of ", rows, ", among ", tokens, " tokens");
        for (const auto& [logit, token] : listed[row]) {
          const auto same = std::ranges::find(whole[row], token, &ScoredToken::token);
          REQUIRE(same != whole[row].end());
          CHECK(std::abs(same->logit - logit) <= tolerance);
          CHECK(std::ranges::count(listed[row], token, &ScoredToken::token) == 1);
          found += tokens == vocabulary && same < whole[row].begin() + count ? 1 : 0;
        }
        sought += tokens == vocabulary ? count : 0;
      }
    }
  }
  CHECK(found > 0.7 * sought);
  CHECK(found < sought);
}

}  // namespace

TEST_CASE("cpu: a shortlist has most of the best tokens, with their own logits") {
  for (const auto& path : {usual_model(), wide_model("tiny-qwen4exp", "Q8_0")}) {
    Engine<> engine{path, on(DeviceChoice::cpu)};
    check_shortlists(engine, 0);
  }
}

TEST_CASE("cuda: a shortlist has most of the best tokens, and the GPU goes on with a chain from it") {
  if (!has_gpu()) return;
  for (const auto& path : {usual_model(), wide_model("tiny-qwen35", "F16"), wide_model("tiny-qwen4exp", "Q8_0")}) {
    Engine<> engine{path, on(DeviceChoice::cuda)};
    check_shortlists(engine, 0.15F);
    engine.truncate(0, 0);
    check_chain(engine);
  }
}

TEST_CASE("a shortlist lies within the plan, serves a device's own chain, and changes no token") {
  const GenerateOptions making{.max_tokens = 12, .sampling = some_sampling(1), .ignore_end = true};
  Options options = on(DeviceChoice::automatic);
  options.cpu_share = 0;
  auto device = std::make_unique<LateDevice>(1);
  const LateDevice& late = *device;
  Engine<> engine{usual_model(), options, {}, {}, std::move(device)};
  CHECK(late.allocated() <= engine.placement().vram.total());
  check_chain(engine);
  Engine<> plain{usual_model(), speculating({.mtp = false})};
  check_same(engine.generate(some_tokens(8), making), plain.generate(some_tokens(8), making));
}
