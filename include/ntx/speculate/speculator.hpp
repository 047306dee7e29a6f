// A round of speculation: guess a tree for each text, check them in one pass, and keep the paths that sampling takes.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ntx/core/split_mix.hpp"
#include "ntx/decode/pass_scores.hpp"
#include "ntx/speculate/controller.hpp"
#include "ntx/speculate/forecast.hpp"
#include "ntx/speculate/lookup.hpp"
#include "ntx/speculate/text_drafter.hpp"

namespace ntx::detail {

/// What speculation remembers of one text.
struct Drafting {
  Guesses guesses;            ///< With odds of its own: an agent that copies is easier to guess than prose.
  std::size_t told = 0;       ///< How long its history was when the drafter last saw it. 0 for never.
  std::size_t rested_at = 0;  ///< How long it was when the drafter was last not asked.
};

/// A text in a round. Its sequence holds all of the history but the last token.
struct RoundText {
  SequenceId sequence;
  Continuation& text;
  std::size_t reused;                 ///< What it took from the prompt cache.
  std::optional<Drafting>* drafting;  ///< Null if it gets no guesses.
};

/// Every token is sampled from the model's own logits, as in plain decoding. A guess only has those ready sooner.
class Speculator {
 public:
  /// Samples from a row of the pass, and adds the token to a text, or else the one that is `imposed`. Nothing if the
  /// text failed.
  using Advance = std::function<std::optional<Token>(std::size_t text, std::size_t row, std::optional<Token> imposed)>;

  /// Guesses are below `tokens`. `drafter` may be null. Even without any drafter, it guesses what a grammar forces, and
  /// then no timing has a say.
  Speculator(Model& model, std::size_t tokens, const Speculation& settings, std::unique_ptr<TextDrafter> drafter)
      : model_{model},
        tokens_{tokens},
        drafter_{std::move(drafter)},
        lookup_{settings.lookup},
        most_guesses_{settings.depth == 0U ? 0
                      : settings.enabled() ? model.placement().tree_rows - 1
                                           : most_forced},
        acceptance_{settings.simulated_acceptance},
        controller_{settings.enabled() ? settings : Speculation{.nodes = most_forced},
                    forecast_for(model.placement())} {}

  /// In one pass.
  std::size_t most_guesses() const { return most_guesses_; }
  /// How many of `wanted` texts can have guesses in one pass.
  std::size_t most_texts(std::size_t wanted) const {
    return drafter_ ? std::min(wanted, drafter_->most_texts()) : wanted;
  }
  bool may_guess(const Continuation& text) const {
    return most_guesses_ > 0 && !text.wants_logprobs() && (drafter_ || lookup_ || text.is_constrained());
  }

  /// For a text that runs alone: its drafter reads the prompt whatever that costs, and gets a new chance.
  void begin(const RoundText& one) {
    if (!drafter_ || drafting_of(one).told > 0) return;
    controller_.renew_credit();
    let_read(one);
  }

  /// The pass has room for all the texts' last tokens, and for `room` guesses.
  void round(std::span<const RoundText> texts, std::size_t room, PassScores& scores, const Advance& advance) {
    for (const RoundText& one : texts)
      model_.cache().expect_rollback(one.sequence, static_cast<std::uint32_t>(one.text.settled_length()));
    const Stopwatch clock;
    const std::vector<std::size_t> roots = lay_out(texts, guess(texts, room));
    std::size_t needed = 1;
    std::vector<std::size_t> known;
    std::vector<Continuation*> continued(rows_.size());
    for (std::size_t index = 0; index < texts.size(); ++index) {
      const std::span<const Row> own = std::span{rows_}.subspan(roots[index], roots[index + 1] - roots[index]);
      const std::size_t deepest = std::ranges::max(own, {}, &Row::position).position - own.front().position;
      needed = std::max(needed, texts[index].text.best_needed(deepest));
      known.push_back(texts[index].text.history().size());
      continued[roots[index]] = &texts[index].text;
    }
    const double draft_seconds = clock.seconds();
    scores.run(rows_, continued, needed);
    // By its first passes, a size that pays could look as if it did not, and never be tried for long enough.
    const double pass_seconds = model_.usual_seconds(clock.seconds() - draft_seconds);

    accept_all(texts, roots, scores, advance);
    std::size_t tokens = 0;
    for (std::size_t index = 0; index < texts.size(); ++index) {
      const std::span<const Token> made = texts[index].text.history().subspan(known[index]);
      tokens += std::max<std::size_t>(made.size(), 1);
      if (texts[index].drafting == nullptr) continue;
      texts[index].text.result().draft_seconds += draft_seconds;
      Guesses& guesses = drafting_of(texts[index]).guesses;
      guesses.observe(made);
      // Otherwise no earlier request has a say in how a GPU rounds this one.
      if (drafter_ || lookup_) latest_odds_ = guesses.learnt();
    }
    controller_.settle(rows_.size(), pass_seconds, draft_seconds, tokens);
  }

  /// Of the last round.
  std::size_t rows() const { return rows_.size(); }

 private:
  using Chosen = std::vector<Guesses::Node>;

  static constexpr std::uint32_t most_forced = 15;
  static constexpr float forced_claim = 0.95F;  // The model may spell the same text with other tokens.

  /// Each token takes a mask and a row, so a chain ends where it is unlikely to be right. The first teaches the odds.
  static std::uint32_t forced_depth(const Guesses& guesses) {
    constexpr float least_path = 0.3F;
    const float chance = guesses.chance_of_forced(forced_claim);
    std::uint32_t depth = 1;
    while (depth < most_forced && std::pow(chance, static_cast<float>(depth + 1)) >= least_path) ++depth;
    return depth;
  }

  Drafting& drafting_of(const RoundText& one) const {
    return *one.drafting ? **one.drafting : one.drafting->emplace(Drafting{latest_odds_});
  }

  /// The tokens that the drafter would have to read, beyond those of its own last round.
  static std::size_t missed(const RoundText& one, const Drafting& drafting) {
    const std::size_t known = one.text.history().size();
    return drafting.told == 0                    ? known - 1
           : drafting.rested_at >= drafting.told ? left_after(known, drafting.told + 1)
                                                 : 0;
  }

  void let_read(const RoundText& one) {
    Drafting& drafting = drafting_of(one);
    const std::span<const Token> history = one.text.history();
    const Stopwatch clock;
    drafter_->prepare(one.sequence, history.first(history.size() - 1), one.reused);
    controller_.time_reading(std::max<std::size_t>(missed(one, drafting), 1), clock.seconds());
    drafting.told = history.size();
    drafting.rested_at = 0;
  }

  /// Returns the guesses to check, for each text that may have some.
  std::vector<Chosen> guess(std::span<const RoundText> texts, std::size_t room) {
    std::vector<Guesses*> trees;
    for (const RoundText& one : texts) {
      if (one.drafting != nullptr) trees.push_back(&drafting_of(one).guesses);
    }
    controller_.start_round(texts.size(), room, trees.size());
    const Stopwatch clock;
    const std::size_t together = drafter_ ? std::min(drafter_->most_together(), trees.size()) : 0;
    std::vector<const RoundText*> waiting;
    double on_others = 0;
    for (const RoundText& one : texts) {
      if (one.drafting == nullptr) continue;
      if (guess_cheaply(one, room) && drafter_ && brief(one, on_others)) waiting.push_back(&one);
      if (waiting.size() == together) draft(std::exchange(waiting, {}));
      on_others = clock.seconds();
    }
    draft(waiting);
    return controller_.choose(trees, clock.seconds());
  }

  DraftTree tree_for(const RoundText& one, Guesser guesser, std::size_t nodes,
                     std::size_t widest = Speculation::usual_level) {
    Guesses& guesses = drafting_of(one).guesses;
    controller_.start(guesses, nodes, one.text.tokens_left() - 1, static_cast<std::uint32_t>(widest));
    return {guesses, controller_, guesser, one.text.sampler(), one.text.history(), tokens_, one.sequence, &model_};
  }

  /// Adds what the grammar forces, and what lookup finds. False if the text has no room for guesses.
  bool guess_cheaply(const RoundText& one, std::size_t room) {
    Guesses& guesses = drafting_of(one).guesses;
    guesses.start(one.text.history().back());
    DraftTree forced = tree_for(one, Guesser::grammar, room);
    const std::uint32_t depth = guesses.growth().most_depth;
    if (depth == 0) return false;
    std::optional<DraftTree::Node> node = DraftTree::root;
    for (const Token token : one.text.forced_tokens(std::min(depth, forced_depth(guesses)))) {
      if (node) node = forced.add(*node, token, forced_claim);
    }
    if (lookup_) {
      DraftTree tree = tree_for(one, Guesser::lookup, room);
      LookupDrafter::propose(one.text.history(), tree);
    }
    return true;
  }

  /// Lets the drafter read what it has missed of the text. False if it is not to draft for it in this round.
  bool brief(const RoundText& one, double spent_on_others) {
    Drafting& drafting = drafting_of(one);
    const std::size_t known = one.text.history().size();
    const std::size_t unread = missed(one, drafting);
    if (!controller_.can_afford(unread, spent_on_others)) {
      drafting.rested_at = known;
      return false;
    }
    if (unread > 0) let_read(one);
    drafting.told = known;
    return drafter_->can_draft(one.sequence);
  }

  void draft(std::span<const RoundText* const> texts) {
    if (texts.empty()) return;
    std::vector<Draft> drafts;
    drafts.reserve(texts.size());
    for (const RoundText* one : texts)
      drafts.push_back({one->text.history(),
                        tree_for(*one, Guesser::drafter, controller_.share(), drafter_->most_rows() / texts.size())});
    drafter_->propose(drafts);
  }

  /// Fills rows_, and returns where each text's start, and where the last one's end.
  std::vector<std::size_t> lay_out(std::span<const RoundText> texts, const std::vector<Chosen>& chosen) {
    rows_.clear();
    std::vector<std::size_t> roots;
    auto own = chosen.begin();
    for (const RoundText& one : texts) {
      const std::span<const Token> history = one.text.history();
      roots.push_back(rows_.size());
      rows_.push_back({history.back(), static_cast<std::uint32_t>(history.size() - 1), one.sequence});
      if (one.drafting != nullptr) lay_out_below(Guesses::root, drafting_of(one).guesses, *own++);
    }
    roots.push_back(rows_.size());
    return roots;
  }

  /// `node` has the last row. Depth first, so that the likeliest path extends the sequence and branches share their
  /// lists.
  void lay_out_below(Guesses::Node node, const Guesses& guesses, const Chosen& chosen) {
    const Row parent = rows_.back();
    const auto index = static_cast<std::int32_t>(rows_.size() - 1);
    for (const Guesses::Node child : chosen) {
      if (guesses[child].parent != node) continue;
      rows_.push_back({guesses[child].token, parent.position + 1, parent.sequence, index});
      lay_out_below(child, guesses, chosen);
    }
  }

  /// Even if sampling or a callback throws, no wrong guess stays in a sequence.
  void accept_all(std::span<const RoundText> texts, std::span<const std::size_t> roots, PassScores& scores,
                  const Advance& advance) {
    for (std::size_t index = 0; index < texts.size(); ++index) {
      std::size_t row = roots[index];
      try {
        accept(texts[index], row, roots[index + 1], scores,
               [&](std::optional<Token> imposed) { return advance(index, row, imposed); });
      } catch (...) {
        model_.cache().keep(row);
        while (++index < texts.size()) model_.cache().truncate(texts[index].sequence, rows_[roots[index]].position);
        throw;
      }
      model_.cache().keep(row);
    }
  }

  /// Moves `row` from a text's root along the guesses that are right.
  template <class Next>
  void accept(const RoundText& one, std::size_t& row, std::size_t end, PassScores& scores, const Next& next) {
    Generation& result = one.text.result();
    result.drafted += end - row - 1;
    const Guesses* const simulated = acceptance_ && one.drafting != nullptr ? &drafting_of(one).guesses : nullptr;
    for (Guesses::Node node = Guesses::root;;) {
      std::optional<Token> imposed;
      if (simulated != nullptr && simulated->best_child(node) != Guesses::root && draw() < acceptance_)
        imposed = (*simulated)[simulated->best_child(node)].token;
      const std::optional<Token> token = next(imposed);
      std::size_t child = row + 1;
      while (child < end && (std::cmp_not_equal(rows_[child].parent, row) || rows_[child].token != token)) ++child;
      if (child == end || (simulated != nullptr && !imposed)) return;
      ++result.accepted;
      if (one.text.finished() || !scores.prepare(child, one.text)) return;
      row = child;
      if (simulated != nullptr) node = simulated->best_child(node);
    }
  }

  /// From 0 to 1.
  double draw() { return static_cast<double>(split_mix(0, draws_++) >> 11) * 0x1p-53; }

  Model& model_;
  std::size_t tokens_;
  std::unique_ptr<TextDrafter> drafter_;
  bool lookup_;
  std::uint32_t most_guesses_;
  std::optional<double> acceptance_;
  std::uint64_t draws_ = 0;
  Controller controller_;
  Guesses latest_odds_;  // A new text starts with them.
  std::vector<Row> rows_;
};

}  // namespace ntx::detail
