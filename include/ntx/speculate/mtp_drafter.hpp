// Drafting with a model's MTP block.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ntx/memory/hidden_states.hpp"
#include "ntx/model/model.hpp"
#include "ntx/speculate/text_drafter.hpp"
#include "ntx/speculate/tree_grower.hpp"

namespace ntx::detail {

/// Scores a round's levels. Where the next level has lately been just the likeliest token of this one, the device goes
/// on to it by itself.
class MtpLevels {
 public:
  /// Guesses are below `tokens`.
  MtpLevels(Model& model, std::uint32_t tokens) : model_{model}, tokens_{tokens} { chain_odds_.fill(least_odds); }

  void start_round(std::span<const Draft> drafts) {
    drafts_ = drafts;
    levels_ = rows_ = 0;
    is_ahead_ = false;
    likeliest_.reset();
    wasted_row_.reset();
  }

  /// As TreeGrower::Score.
  std::vector<ScoredToken> score(std::span<const Row> rows, std::uint32_t count, Branches branches) {
    const bool goes_on = rows.size() == 1 && rows[0].parent == rows_ - 1 && rows[0].token == likeliest_;
    observe(goes_on);
    if (is_ahead_ && !goes_on) wasted_row_ = rows_;
    if (!is_ahead_ || !goes_on) model_.start_draft(as_admitted(rows), count, tokens_, branches);
    is_ahead_ = false;
    likeliest_.reset();
    rows_ += static_cast<std::int32_t>(rows.size());
    ++levels_;
    return rows.size() == 1 ? finish_lone(rows[0]) : model_.finish_draft();
  }

  void end_round() {
    observe(false);
    if (is_ahead_) model_.finish_draft();
  }

 private:
  /// A level in vain costs about nine times the wait for the host that a right one saves.
  static constexpr float least_odds = 0.9F;

  std::vector<ScoredToken> finish_lone(const Row& row) {
    const Row next{0, row.position + 1, row.sequence, rows_ - 1};
    const auto draft = std::ranges::find(drafts_, row.sequence, [](const Draft& one) { return one.tree.sequence(); });
    const DrawNoise noise = draft->tree.noise_at(next.position);
    if (chain_odds_.at(levels_ - 1) >= least_odds && !wasted_row_ && model_.cache().unused_cells() > 0) {
      if (std::optional<ContinuedDraft> continued = model_.continue_draft(next, noise)) {
        is_ahead_ = true;
        likeliest_ = continued->token;
        return std::move(continued->best);
      }
    }
    std::vector<ScoredToken> best = model_.finish_draft();
    likeliest_ =
        std::ranges::max(best, {}, [&](const ScoredToken& one) { return one.logit + noise.of(one.token); }).token;
    return best;
  }

  void observe(bool goes_on) {
    if (likeliest_) chain_odds_[levels_ - 1] += ((goes_on ? 1.0F : 0.0F) - chain_odds_[levels_ - 1]) / 16;
  }

  /// The KV cache also counts the row that was computed in vain.
  std::vector<Row> as_admitted(std::span<const Row> given) const {
    std::vector rows(given.begin(), given.end());
    for (Row& row : rows) row.parent += wasted_row_ && row.parent >= *wasted_row_ ? 1 : 0;
    return rows;
  }

  Model& model_;
  std::uint32_t tokens_;
  std::array<float, Speculation::most_depth> chain_odds_{};  // That the device would go on rightly, by level.
  // Of the round.
  std::span<const Draft> drafts_;
  std::uint32_t levels_ = 0;
  std::int32_t rows_ = 0;
  std::optional<Token> likeliest_;  // After the last level, if that had one row. It takes no penalty into account.
  bool is_ahead_ = false;           // The device has gone on with it.
  std::optional<std::int32_t> wasted_row_;
};

class MtpDrafter final : public TextDrafter {
 public:
  /// One hidden state is left for a row in vain.
  MtpDrafter(Model& model, std::size_t tokens)
      : model_{model},
        grower_{model.cache(), tokens, HiddenStates::draft_entries - 1},
        levels_{model, grower_.tokens()} {}

  bool can_draft(SequenceId sequence) const override { return model_.knows_hidden_state(sequence); }
  std::size_t most_together() const override { return together(most_rows()); }

  void propose(std::span<Draft> drafts) override {
    levels_.start_round(drafts);
    grower_.grow_in_passing(drafts, [&](std::span<const Row> rows, std::uint32_t count, Branches branches) {
      return levels_.score(rows, count, branches);
    });
    levels_.end_round();
  }

 private:
  Model& model_;
  TreeGrower grower_;
  MtpLevels levels_;
};

}  // namespace ntx::detail
