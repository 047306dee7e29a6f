#include "ntx/speculate/draft_tree.hpp"

#include <algorithm>
#include <cmath>

#include "ntx/decode/sampler.hpp"
#include "ntx/decode/sampler_core.hpp"
#include "ntx/model/model.hpp"
#include "ntx/speculate/controller.hpp"

namespace ntx {
namespace {

static_assert(std::same_as<DraftTree::Node, detail::Guesses::Node> && DraftTree::root == detail::Guesses::root);

constexpr float doubt = 0.65F;  // About how far a small model's logits are from a large one's.

const detail::Guesses::Guess& at(const detail::Guesses& guesses, DraftTree::Node node) {
  if (node >= guesses.size()) throw UsageError{util::concat("the tree has no node ", node)};
  return guesses[node];
}

}  // namespace

std::vector<float> DraftTree::hidden_state() const {
  return model_ != nullptr ? model_->hidden_state(sequence_) : std::vector<float>{};
}

Token DraftTree::token(Node node) const { return at(guesses_, node).token; }

DraftTree::Node DraftTree::parent(Node node) const { return at(guesses_, node).parent; }

std::uint32_t DraftTree::depth(Node node) const { return at(guesses_, node).depth; }

std::uint32_t DraftTree::capacity() const { return guesses_.growth().most_nodes; }

std::optional<DraftTree::Node> DraftTree::add(Node parent, Token token, float probability) {
  if (depth(parent) >= guesses_.growth().most_depth || !(probability > 0) || static_cast<std::size_t>(token) >= tokens_)
    return std::nullopt;
  const Node node =
      guesses_.add(parent, token, std::min(probability, 1.0F), guesser_, controller_.floor(guesses_, parent));
  return node != root ? std::optional{node} : std::nullopt;
}

void DraftTree::add_logits(Node parent, std::span<const ScoredToken> best) {
  if (best.empty() || !std::ranges::all_of(best, [](const ScoredToken& one) { return std::isfinite(one.logit); }))
    return;
  if (path_.empty()) path_.assign(history_.begin(), history_.end());
  path_.resize(history_.size() + depth(parent));
  for (Node node = parent; node != root; node = at(guesses_, node).parent)
    path_[history_.size() + depth(node) - 1] = token(node);
  const std::span<const ScoredToken> foreseen = sampler_.foresee(best, path_);
  scores_.assign(foreseen.begin(), foreseen.end());
  std::ranges::stable_sort(scores_, std::greater{}, &ScoredToken::logit);
  const float highest = scores_.front().logit;
  float total = 0;
  for (ScoredToken& score : scores_) total += score.logit = std::exp((score.logit - highest) / doubt);
  for (const auto [weight, guess] : scores_) add(parent, guess, weight / total);
}

detail::DrawNoise DraftTree::noise_at(std::uint32_t position) const {
  return detail::SamplerCore::noise_at(sampler_.settings(), position);
}

std::span<const DraftTree::Node> DraftTree::next_level() {
  if (levels_ > 0 && level_.empty()) return {};
  const double seconds = (clock_.seconds() - level_start_) / static_cast<double>(sharers_);
  if (levels_ > 0) controller_.time_level(level_.size(), seconds);
  level_ = controller_.level(guesses_, levels_++, spent_ += seconds);
  level_start_ = clock_.seconds();
  return level_;
}

}  // namespace ntx
