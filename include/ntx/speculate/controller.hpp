// Decides how much to guess: whatever gives the most tokens a second, by the times and the odds that were measured.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ntx/core/bytes.hpp"
#include "ntx/model/speculation.hpp"
#include "ntx/speculate/credit.hpp"
#include "ntx/speculate/guesses.hpp"
#include "ntx/speculate/pass_times.hpp"

namespace ntx::detail {

/// A round drafts level by level for its texts, and then checks the guesses that choose() returns in one pass.
class Controller {
 public:
  using Node = Guesses::Node;

  explicit Controller(const Speculation& settings, PassTimes::Forecast forecast = {})
      : depth_{settings.depth}, nodes_{settings.nodes}, passes_{std::move(forecast)} {}

  /// The pass has `rows` without guesses, and room for `nodes` more, which `texts` share.
  void start_round(std::size_t rows, std::size_t nodes, std::size_t texts) {
    rows_ = rows;
    room_ = std::min<std::size_t>(nodes, nodes_.value_or(Speculation::most_nodes));
    texts_ = texts;
  }
  /// More than a text's equal part, since its guesses may be better than the others'.
  std::size_t share() const { return std::min(room_, 2 * ceil_div(room_, texts_)); }

  /// A guesser may add `nodes` guesses, and continue `widest` at once. The text has room for `depth` of them in a row.
  void start(Guesses& guesses, std::size_t nodes, std::size_t depth,
             std::uint32_t widest = Speculation::usual_level) const {
    const auto most_nodes = static_cast<std::uint32_t>(std::min(nodes, room_));
    guesses.growth() = {
        .most_nodes = most_nodes,
        .most_depth =
            static_cast<std::uint32_t>(std::min<std::size_t>({depth, depth_.value_or(usual_depth), most_nodes})),
        .widest = std::min({widest, most_nodes, std::max(Speculation::usual_level, nodes_.value_or(0) / 8)}),
        .floor = nodes_ || depth_ ? 0 : negligible};
  }

  /// A new guess below `parent` that is less likely than this will not be checked.
  float floor(const Guesses& guesses, Node parent) const {
    return depth_ && guesses[parent].first_child == Guesses::root ? 0 : guesses.growth().floor;
  }

  /// The nodes of that depth that are worth continuing, after `spent` seconds of drafting for this text. Texts that
  /// draft in the same passes share their time.
  std::vector<Node> level(Guesses& guesses, std::uint32_t depth, double spent) const {
    auto& [most_nodes, most_depth, widest, floor, spine] = guesses.growth();
    if (depth >= most_depth) return {};
    if (depth == 0) return {Guesses::root};
    if (!nodes_ && !depth_ && !timed()) return {};
    const std::vector<Node> ranked = guesses.likeliest(guesses.size());
    if (ranked.size() >= most_nodes) floor = std::max(floor, guesses[ranked[most_nodes - 1]].path);
    std::vector<Node> frontier;
    for (const Node node : ranked) {
      if (guesses[node].depth == depth && frontier.size() < widest) frontier.push_back(node);
    }

    std::size_t width = 0;
    if (nodes_ && depth_) {
      width = std::min<std::size_t>(2 * ceil_div(most_nodes, *depth_), most_nodes - most_depth + 1);
    } else if (nodes_) {
      while (width < frontier.size() && guesses[frontier[width]].path * guesses.first_choice() > floor) ++width;
    } else if (timed()) {
      const std::vector<float> paths = paths_of(guesses, ranked);
      width = paying_width(guesses, frontier, size_to_aim_at(guesses, paths, frontier, spent));
      if (width == 0 && !frontier.empty() && chain_pays(guesses, paths, frontier.front(), spent)) width = 1;
    }
    frontier.resize(std::min(width, frontier.size()));
    if (depth_) follow_spine(guesses, depth, frontier);
    return frontier;
  }

  /// For each text, the guesses to check, each after its parent. The rows go to the likeliest, whosever they are.
  std::vector<std::vector<Node>> choose(std::span<Guesses* const> texts, double spent) {
    std::vector<std::vector<Node>> chosen(texts.size());
    const std::size_t spines = depth_ ? choose_spines(texts, chosen) : 0;
    struct Candidate {
      float path;
      std::size_t text;
      Node node;
    };
    std::vector<Candidate> others;
    std::vector<float> paths;
    for (std::size_t text = 0; text < texts.size(); ++text) {
      Guesses& guesses = *texts[text];
      const std::vector<Node>& spine = chosen[text];
      for (const Node node : guesses.likeliest(room_)) {
        const std::uint32_t depth = guesses[node].depth;
        if (depth > spine.size() || spine[depth - 1] != node) others.push_back({guesses[node].path, text, node});
      }
      for (const Node node : spine) paths.push_back(guesses[node].path);
    }
    std::ranges::stable_sort(others, std::greater{}, &Candidate::path);
    for (const Candidate& other : others) paths.push_back(other.path);
    const std::size_t count = nodes_ ? room_ : best_size(paths, 1, spines, room_, spent).nodes;
    others.resize(std::min(others.size(), left_after(count, spines)));
    for (const Candidate& other : others) chosen[other.text].push_back(other.node);
    const std::span checked = std::span{paths}.first(spines + others.size());
    expected_tokens_ = std::accumulate(checked.begin(), checked.end(), static_cast<double>(rows_));
    return chosen;
  }

  void time_level(std::size_t rows, double seconds) { levels_.observe(std::bit_ceil(rows), seconds); }
  /// The drafter has read that many tokens in one go.
  void time_reading(std::size_t tokens, double seconds) { reading_ = seconds / static_cast<double>(tokens); }

  /// Ends a round that made `tokens`.
  void settle(std::size_t rows, double pass_seconds, double draft_seconds, std::size_t tokens) {
    const double counted = passes_.observe(rows, pass_seconds);
    const double plain = passes_.seconds(rows_);
    if (plain <= 0) return;
    const double spent = (draft_seconds + (rows > rows_ ? counted : plain)) / plain;
    const auto texts = static_cast<double>(rows_);
    credit_.settle(spent, static_cast<double>(tokens) / texts, expected_tokens_ / texts);
  }

  /// A new text gets a new chance.
  void renew_credit() { credit_.renew(); }
  /// Whether to ask a drafter that has missed that many tokens, when the round has `spent` seconds on other texts.
  bool can_afford(std::size_t missed, double spent) const {
    return depth_ || nodes_ ||
           credit_.balance() * passes_.seconds(rows_) >= static_cast<double>(missed) * reading_ + spent;
  }

 private:
  static constexpr std::uint32_t usual_depth = 32;
  static constexpr float negligible = 5e-4F;
  static constexpr double least_gain = 1.02;  // For which a larger pass is taken.

  struct Size {
    std::size_t nodes = 0;
    double rate = 0;   // Tokens a second.
    double price = 0;  // The probability that one more guess needs, to earn a row or to take another's.
  };

  /// Until the smallest pass that may be taken has been timed, it is the one to take.
  bool timed() const { return depth_ ? passes_.seconds(rows_) > 0 : passes_.knows(rows_); }

  static std::vector<float> paths_of(const Guesses& guesses, std::span<const Node> nodes) {
    std::vector<float> paths(nodes.size());
    std::ranges::transform(nodes, paths.begin(), [&](Node node) { return guesses[node].path; });
    return paths;
  }

  /// The texts' chains of first choices, level by level while there is room. Returns their rows.
  std::size_t choose_spines(std::span<Guesses* const> texts, std::vector<std::vector<Node>>& chosen) const {
    std::size_t rows = 0;
    for (std::size_t before = 1; std::exchange(before, rows) != rows;) {
      for (std::size_t text = 0; text < texts.size() && rows < room_; ++text) {
        const Node next = texts[text]->best_child(chosen[text].empty() ? Guesses::root : chosen[text].back());
        if (next == Guesses::root) continue;
        chosen[text].push_back(next);
        ++rows;
      }
    }
    return rows;
  }

  /// The most guesses that each of so many texts may try.
  std::size_t reach(std::size_t texts) const { return left_after(passes_.most_rows(), rows_) / texts; }

  /// How many of the first `paths` to check, from `least` to `room`, if each of `texts` has the like and has `spent` as
  /// much. A text that drafts does not know the others' guesses yet.
  Size best_size(std::span<const float> paths, std::size_t texts, std::size_t least, std::size_t room,
                 double spent) const {
    if (!timed()) return {};
    const auto copies = static_cast<double>(texts);
    const auto seconds = [&](std::size_t nodes) { return passes_.seconds(rows_ + texts * nodes); };
    const std::size_t most = std::min({paths.size(), room, std::max(reach(texts), least)});
    Size best;
    auto tokens = static_cast<double>(rows_);
    for (std::size_t nodes = 0; nodes <= most; ++nodes) {
      if (nodes > 0) tokens += copies * paths[nodes - 1];
      if (nodes < most && (nodes < least || !std::has_single_bit(nodes + 1))) continue;
      const double rate = tokens / (copies * spent + seconds(nodes));
      if (rate > best.rate * least_gain) best = {nodes, rate};
    }
    const std::size_t rows = best.nodes + 1;
    if (!std::has_single_bit(rows) && best.nodes < room) return best;
    best.price = best.nodes > 0 ? paths[best.nodes - 1] : 1;
    if (best.nodes < std::min(reach(texts), room)) {
      const double more = seconds(best.nodes + rows) - seconds(best.nodes);
      best.price = std::min(best.price, best.rate * more / (copies * static_cast<double>(rows)));
    }
    return best;
  }

  std::size_t room_for(const Guesses& guesses) const {
    return std::min<std::size_t>(guesses.growth().most_nodes, ceil_div(room_, texts_));
  }
  Size best_size_for(const Guesses& guesses, std::span<const float> paths, double spent) const {
    return best_size(paths, texts_, depth_ ? guesses.growth().most_depth : 0, room_for(guesses), spent);
  }

  /// Whether to go on from that node alone. A few more levels can pay where one does not, as when a pass of four rows
  /// takes little longer than one of two.
  bool chain_pays(const Guesses& guesses, std::vector<float> paths, Node last, double spent) const {
    constexpr std::uint32_t most_levels = 4;
    const double rate = best_size_for(guesses, paths, spent).rate;
    float path = guesses[last].path;
    const std::uint32_t levels = std::min(most_levels, guesses.growth().most_depth - guesses[last].depth);
    for (std::uint32_t level = 0; level < levels; ++level) {
      path *= guesses.first_choice();
      paths.insert(std::ranges::upper_bound(paths, path, std::greater{}), path);
      spent += levels_.seconds(1);
      const Size size = best_size_for(guesses, paths, spent);
      // A GPU records each small size that it meets, so a chain aims at few of them.
      const bool is_usual =
          size.nodes >= std::min<std::size_t>(8, room_for(guesses)) || std::has_single_bit(size.nodes + 1);
      if (size.rate > rate && is_usual) return true;
    }
    return false;
  }

  /// A tree that is still shallow is best checked in a small pass, though the largest may be better once it has grown.
  Size size_to_aim_at(const Guesses& guesses, std::span<const float> paths, std::span<const Node> frontier,
                      double spent) const {
    const Size best = best_size_for(guesses, paths, spent);
    const std::size_t nodes = std::min(room_for(guesses), reach(texts_));
    if (nodes < 2 * Speculation::usual_level) return best;
    // A chain would go on for p / (1 - p) tokens, and a large tree goes about twice as far.
    const double further = 2 * guesses.first_choice() / (1.05 - guesses.first_choice());
    double gain = 0;
    for (const float path : paths.first(std::min(nodes, paths.size()))) gain += path;
    for (const Node node : frontier) gain += guesses[node].path * further;
    const auto copies = static_cast<double>(texts_);
    const double drafting = spent + further * levels_.seconds(guesses.growth().widest);
    const double rate =
        (static_cast<double>(rows_) + copies * gain) / (copies * drafting + passes_.seconds(rows_ + texts_ * nodes));
    return rate > best.rate ? Size{nodes, rate, paths.size() >= nodes ? paths[nodes - 1] : 0} : best;
  }

  std::size_t paying_width(const Guesses& guesses, std::span<const Node> frontier, const Size& size) const {
    std::size_t best = 0;
    double best_profit = 0;
    double gain = 0;
    for (std::size_t width = 1; width <= std::min<std::size_t>(frontier.size(), levels_.most_rows()); ++width) {
      const double more = guesses[frontier[width - 1]].path * guesses.first_choice() - size.price;
      if (more <= negligible) break;
      gain += more;
      if (const double profit = gain - size.rate * levels_.seconds(std::bit_ceil(width)); profit > best_profit) {
        best_profit = profit;
        best = width;
      }
    }
    // It is priced as a power of two, and a GPU then has few widths to record.
    return best > 0 ? std::bit_ceil(best) : 0;
  }

  /// A depth that is fixed is reached by the chain of first choices.
  static void follow_spine(Guesses& guesses, std::uint32_t depth, std::vector<Node>& frontier) {
    Node& spine = guesses.growth().spine;
    if (const Node next = guesses.best_child(spine); next != Guesses::root) spine = next;
    if (guesses[spine].depth != depth || std::ranges::count(frontier, spine) > 0) return;
    if (!frontier.empty()) frontier.pop_back();
    frontier.push_back(spine);
  }

  std::optional<std::uint32_t> depth_;
  std::optional<std::uint32_t> nodes_;
  PassTimes passes_;
  PassTimes levels_;
  double reading_ = 0;  // Seconds a token.
  Credit credit_;

  std::size_t rows_ = 1;
  std::size_t room_ = 0;
  std::size_t texts_ = 1;
  double expected_tokens_ = 0;
};

}  // namespace ntx::detail
