// The logits of a pass, or as few of them as sampling needs.
#pragma once

#include <algorithm>
#include <exception>
#include <future>
#include <span>
#include <vector>

#include "ntx/core/bytes.hpp"
#include "ntx/decode/continuation.hpp"
#include "ntx/device/ranking.hpp"
#include "ntx/model/model.hpp"

namespace ntx::detail {

class PassScores {
 public:
  /// A model may have more logits than its tokenizer has `tokens`, as padding. The caller would like up to `rows`.
  PassScores(Model& model, std::size_t tokens, std::size_t rows) : model_{model}, tokens_{tokens} {
    const MemoryUse& ram = model.placement().ram;
    const std::uint64_t affordable = left_after(ram.budget, ram.total()) / (vocabulary() * sizeof(float));
    most_rows_ = std::min<std::size_t>(rows, std::max<std::uint64_t>(model.logit_rows(), affordable));
    unplanned_guesses_ = std::min(affordable, most_unplanned_guesses);
  }

  /// How many of those may want logits in one pass: what the plan has room for, or what it left of the RAM budget.
  std::size_t most_rows() const { return most_rows_; }
  /// Likewise, in a pass with guesses. A server has other uses for the RAM that the plan left.
  std::size_t most_with_guesses(bool has_spare_ram) const {
    return has_spare_ram && model_.logit_rows() == 1 ? unplanned_guesses_ : model_.logit_rows();
  }

  /// `texts` has, for each row that wants logits, the text whose next token it gives, or null for a guess. `needed` is
  /// the greatest Continuation::best_needed() of the rows.
  void run(std::span<const Row> rows, std::span<Continuation* const> texts, std::size_t needed) {
    const std::size_t wanted = texts.size();
    const std::future<void> masking = start_masks(texts);
    const bool planned = wanted <= model_.logit_rows();
    count_ = planned && needed <= std::min<std::size_t>(tokens_, Ranking::most_on_device) ? needed : 0;
    if (count_ > 0) {
      const auto allowed = [&](std::size_t row) {
        masking.wait();
        return masks_[row].allowed;
      };
      best_ = model_.forward_best(rows, count_, tokens_, {.allowed = masking.valid() ? allowed : RowMasks{}});
      return;
    }
    if (!planned) {
      unplanned_.reserve(std::max(most_rows_, unplanned_guesses_) *
                         vocabulary());  // Growing would hold two copies for a moment.
      unplanned_.resize(std::max(unplanned_.size(), wanted * vocabulary()));
    }
    logits_ = planned ? model_.logits() : unplanned_;
    model_.forward(rows, logits_, {});
  }

  /// `row` counts those that wanted logits.
  Token sample(std::size_t row, Continuation& text) const {
    if (masks_[row].error) std::rethrow_exception(masks_[row].error);
    if (count_ == 0) return text.sample(logits(row));
    if (lacks_mask(row, text)) return text.sample(recalled_.first(tokens_));
    return text.sampler().sample_best(std::span{best_}.subspan(row * count_, count_), text.history());
  }

  /// Must come right before a guess's row is sampled. False if it cannot be.
  bool prepare(std::size_t row, const Continuation& text) {
    if (count_ == 0 || !lacks_mask(row, text)) return true;
    recalled_ = model_.recall_logits(row);
    return !recalled_.empty();
  }

  /// Only if run() needed all.
  std::span<const float> logits(std::size_t row) const { return logits_.subspan(row * vocabulary(), tokens_); }

 private:
  struct Mask {
    std::span<const std::uint32_t> allowed;
    std::exception_ptr error;  ///< It fails only this row's request.
  };

  static constexpr std::uint64_t most_unplanned_guesses = 16;
  /// Starting a thread costs about as much as two masks.
  static constexpr std::ptrdiff_t least_masks_for_thread = 4;

  /// Fills masks_ while the device works. A pass of many rows keeps this thread busy with kernel launches, so theirs
  /// get another. Not valid if no text has a mask.
  std::future<void> start_masks(std::span<Continuation* const> texts) {
    masks_.assign(texts.size(), {});
    const auto count = std::ranges::count_if(texts, [](const auto* text) { return text && text->is_constrained(); });
    if (count == 0) return {};
    // With both, it is deferred only if no thread can be started.
    const auto policy =
        count < least_masks_for_thread ? std::launch::deferred : std::launch::deferred | std::launch::async;
    return std::async(policy, [this, texts] {
      for (std::size_t row = 0; row < texts.size(); ++row) {
        try {
          if (texts[row] != nullptr) masks_[row].allowed = texts[row]->allowed();
        } catch (...) {
          masks_[row].error = std::current_exception();
        }
      }
    });
  }

  /// A guess's mask is known only once the guess is accepted.
  bool lacks_mask(std::size_t row, const Continuation& text) const {
    return text.is_constrained() && masks_[row].allowed.empty();
  }

  std::size_t vocabulary() const { return model_.placement().model.vocabulary; }

  Model& model_;
  std::size_t tokens_;
  std::size_t most_rows_ = 0;
  std::size_t unplanned_guesses_ = 0;
  std::size_t count_ = 0;  // Of each row in best_, or 0 if logits_ has them all.
  std::vector<ScoredToken> best_;
  std::vector<Mask> masks_;
  std::span<const float> recalled_;
  std::span<float> logits_;
  std::vector<float> unplanned_;
};

}  // namespace ntx::detail
