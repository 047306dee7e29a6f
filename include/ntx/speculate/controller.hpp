// Decides how much to guess: whatever gives the most tokens a second, by the times and the odds that were measured.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ntx/core/bytes.hpp"
#include "ntx/model/speculation.hpp"
#include "ntx/speculate/guesses.hpp"
#include "ntx/speculate/pass_times.hpp"

namespace ntx::detail {

/// A round drafts level by level, and then checks the guesses that choose() returns in one pass.
class Controller {
 public:
  using Node = Guesses::Node;

  explicit Controller(const Speculation& settings, PassTimes::Forecast forecast = {})
      : depth_{settings.depth}, nodes_{settings.nodes}, passes_{std::move(forecast)} {}

  /// The pass has room for `nodes` guesses, and the text for `depth` of them in a row.
  void start(std::size_t nodes, std::size_t depth) {
    most_nodes_ = static_cast<std::uint32_t>(std::min<std::size_t>(nodes, nodes_.value_or(Speculation::most_nodes)));
    most_depth_ = static_cast<std::uint32_t>(std::min<std::size_t>({depth, depth_.value_or(usual_depth), most_nodes_}));
    floor_ = nodes_ || depth_ ? 0 : negligible;
    spine_ = Guesses::root;
  }

  std::uint32_t most_nodes() const { return most_nodes_; }
  std::uint32_t most_depth() const { return most_depth_; }
  /// A new guess below `parent` that is less likely than this will not be checked.
  float floor(const Guesses& guesses, Node parent) const {
    return depth_ && guesses[parent].first_child == Guesses::root ? 0 : floor_;
  }

  /// The nodes of that depth that are worth continuing, after `spent` seconds of drafting.
  std::vector<Node> level(Guesses& guesses, std::uint32_t depth, double spent) {
    if (depth >= most_depth_) return {};
    if (depth == 0) return {Guesses::root};
    if (!nodes_ && !depth_ && !timed()) return {};
    const std::vector<Node> ranked = guesses.likeliest(guesses.size());
    if (ranked.size() >= most_nodes_) floor_ = std::max(floor_, guesses[ranked[most_nodes_ - 1]].path);
    std::vector<Node> frontier;
    for (const Node node : ranked) {
      if (guesses[node].depth == depth && frontier.size() < std::min(Speculation::widest_level, most_nodes_))
        frontier.push_back(node);
    }

    std::size_t width = 0;
    if (nodes_ && depth_) {
      width = 2 * ceil_div(most_nodes_, *depth_);
    } else if (nodes_) {
      while (width < frontier.size() && guesses[frontier[width]].path * guesses.first_choice() > floor_) ++width;
    } else if (timed()) {
      width = paying_width(guesses, frontier, size_to_aim_at(guesses, ranked, frontier, spent));
    }
    frontier.resize(std::min(width, frontier.size()));
    if (depth_) follow_spine(guesses, depth, frontier);
    return frontier;
  }

  /// The guesses to check, each after its parent.
  std::vector<Node> choose(Guesses& guesses, double spent) const {
    std::vector<Node> chosen;
    for (Node node = guesses.best_child(Guesses::root); depth_ && node != Guesses::root;
         node = guesses.best_child(node))
      chosen.push_back(node);
    const std::vector<Node> ranked = guesses.likeliest(most_nodes_);
    const std::size_t spine = chosen.size();
    const std::size_t count = nodes_ ? most_nodes_ : best_size(guesses, ranked, spent).nodes;
    for (const Node node : ranked) {
      const std::uint32_t depth = guesses[node].depth;
      if (chosen.size() < count && (depth > spine || chosen[depth - 1] != node)) chosen.push_back(node);
    }
    return chosen;
  }

  void time_level(std::size_t rows, double seconds) {
    levels_.observe(std::min<std::size_t>(rows, Speculation::widest_level), seconds);
  }
  /// The drafter has read that many tokens in one go.
  void time_reading(std::size_t tokens, double seconds) { reading_ = seconds / static_cast<double>(tokens); }

  /// Ends a round that made `tokens`.
  void settle(std::size_t rows, double pass_seconds, double draft_seconds, std::size_t tokens) {
    passes_.observe(rows, pass_seconds);
    const double plain = passes_.seconds(1);
    if (plain <= 0) return;
    const double spent = (draft_seconds + (rows > 1 ? pass_seconds : plain)) / plain;
    credit_ = std::min(credit_ + static_cast<double>(tokens) - spent * (1 - allowance), most_credit);
  }

  /// A new text gets a new chance.
  void renew_credit() { credit_ = std::max(credit_, first_credit); }
  /// Whether to ask a drafter that has missed that many tokens. It may lose only what it has gained, and an allowance.
  bool can_afford(std::size_t missed) const {
    return depth_ || nodes_ || credit_ * passes_.seconds(1) >= static_cast<double>(missed) * reading_;
  }

 private:
  static constexpr std::uint32_t usual_depth = 32;
  static constexpr float negligible = 5e-4F;
  static constexpr double least_gain = 1.02;  // For which a larger pass is taken.
  // Credit is counted in passes of one row.
  static constexpr double first_credit = 1.5;
  static constexpr double most_credit = 16;
  static constexpr double allowance = 0.01;

  struct Size {
    std::size_t nodes = 0;
    double rate = 0;   // Tokens a second.
    double price = 0;  // The probability that one more guess needs, to earn a row or to take another's.
  };

  /// Until the smallest pass that may be taken has been timed, it is the one to take.
  bool timed() const { return depth_ ? passes_.seconds(1) > 0 : passes_.knows(1); }

  Size best_size(const Guesses& guesses, std::span<const Node> ranked, double spent) const {
    if (!timed()) return {};
    const std::size_t least = depth_ ? most_depth_ : 0;
    const std::size_t most =
        std::min<std::size_t>({ranked.size(), most_nodes_, std::max<std::size_t>(passes_.most_rows() - 1, least)});
    Size best;
    double tokens = 1;
    for (std::size_t nodes = 0; nodes <= most; ++nodes) {
      if (nodes > 0) tokens += guesses[ranked[nodes - 1]].path;
      if (nodes < most && (nodes < least || !std::has_single_bit(nodes + 1))) continue;
      const double rate = tokens / (spent + passes_.seconds(nodes + 1));
      if (rate > best.rate * least_gain) best = {nodes, rate};
    }
    const std::size_t rows = best.nodes + 1;
    if (!std::has_single_bit(rows) && best.nodes < most_nodes_) return best;
    best.price = best.nodes > 0 ? guesses[ranked[best.nodes - 1]].path : 1;
    if (rows < passes_.most_rows() && best.nodes < most_nodes_)
      best.price = std::min(best.price, best.rate * (passes_.seconds(2 * rows) - passes_.seconds(rows)) / rows);
    return best;
  }

  /// A tree that is still shallow is best checked in a small pass, though the largest may be better once it has grown.
  Size size_to_aim_at(const Guesses& guesses, std::span<const Node> ranked, std::span<const Node> frontier,
                      double spent) const {
    const Size best = best_size(guesses, ranked, spent);
    const std::size_t nodes = std::min(most_nodes_, passes_.most_rows() - 1);
    if (nodes < 2 * Speculation::widest_level) return best;
    // A chain would go on for p / (1 - p) tokens, and a large tree goes about twice as far.
    const double further = 2 * guesses.first_choice() / (1.05 - guesses.first_choice());
    double tokens = 1;
    for (const Node node : ranked.first(std::min(nodes, ranked.size()))) tokens += guesses[node].path;
    for (const Node node : frontier) tokens += guesses[node].path * further;
    const double rate =
        tokens / (spent + further * levels_.seconds(Speculation::widest_level) + passes_.seconds(nodes + 1));
    return rate > best.rate ? Size{nodes, rate, ranked.size() >= nodes ? guesses[ranked[nodes - 1]].path : 0} : best;
  }

  std::size_t paying_width(const Guesses& guesses, std::span<const Node> frontier, const Size& size) const {
    std::size_t best = 0;
    double best_profit = 0;
    double gain = 0;
    for (std::size_t width = 1; width <= std::min<std::size_t>(frontier.size(), levels_.most_rows()); ++width) {
      const double more = guesses[frontier[width - 1]].path * guesses.first_choice() - size.price;
      if (more <= negligible) break;
      gain += more;
      if (const double profit = gain - size.rate * levels_.seconds(width); profit > best_profit) {
        best_profit = profit;
        best = width;
      }
    }
    return best;
  }

  /// A depth that is fixed is reached by the chain of first choices.
  void follow_spine(const Guesses& guesses, std::uint32_t depth, std::vector<Node>& frontier) {
    if (const Node next = guesses.best_child(spine_); next != Guesses::root) spine_ = next;
    if (guesses[spine_].depth != depth || std::ranges::count(frontier, spine_) > 0) return;
    if (!frontier.empty()) frontier.pop_back();
    frontier.push_back(spine_);
  }

  std::optional<std::uint32_t> depth_;
  std::optional<std::uint32_t> nodes_;
  PassTimes passes_;
  PassTimes levels_;
  double reading_ = 0;  // Seconds a token.
  double credit_ = first_credit;

  std::uint32_t most_nodes_ = 0;
  std::uint32_t most_depth_ = 0;
  float floor_ = 0;
  Node spine_ = Guesses::root;
};

}  // namespace ntx::detail
