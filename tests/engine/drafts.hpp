// What the tests of MTP drafts share.
#pragma once

#include "ntx/model/model.hpp"
#include "same_tokens.hpp"

namespace ntx::test {

/// The device goes through three levels by itself, and must give what it gives when the host names the same tokens.
inline void check_chain(Engine<>& engine) {
  const std::uint32_t tokens = engine.placement().model.vocabulary - 100;
  detail::Model& model = engine.model();
  engine.feed(some_tokens(20));
  for (const double weight : {0.0, 5.0}) {
    std::vector<Row> rows{{7, 20, 0}};
    std::vector<std::vector<ScoredToken>> levels;
    model.start_draft(rows, 12, tokens, detail::Branches::dropped);
    for (std::int32_t parent = 0; parent < 2; ++parent) {
      Row& next = rows.emplace_back(Row{0, rows.back().position + 1, 0, parent});
      const detail::DrawNoise noise{{1, next.position}, weight};
      const auto continued = model.continue_draft(next, noise).value_or(detail::ContinuedDraft{});
      REQUIRE(continued.best.size() == 12);
      next.token = continued.token;
      const auto noisy = [&](const ScoredToken& one) { return one.logit + noise.of(one.token); };
      CHECK(next.token == std::ranges::max(continued.best, {}, noisy).token);
      levels.push_back(continued.best);
    }
    levels.push_back(model.finish_draft());
    engine.truncate(0, 20);
    for (std::size_t level = 0; level < rows.size(); ++level) {
      model.start_draft({&rows[level], 1}, 12, tokens, level == 0 ? detail::Branches::dropped : detail::Branches::kept);
      CHECK(model.finish_draft() == levels[level]);
    }
    engine.truncate(0, 20);
  }
}

}  // namespace ntx::test
