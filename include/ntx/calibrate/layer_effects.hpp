// What each layer does to the residual, and how much a draft would miss it.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "ntx/calibrate/pieces.hpp"
#include "ntx/core/split_mix.hpp"
#include "ntx/model/model.hpp"

namespace ntx::detail {

inline double cosine(std::span<const float> a, std::span<const float> b) {
  double product = 0;
  double a_squared = 0;
  double b_squared = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    product += double{a[i]} * b[i];
    a_squared += double{a[i]} * a[i];
    b_squared += double{b[i]} * b[i];
  }
  if (!std::isfinite(a_squared + b_squared))
    throw Error{"the model gave numbers that are not finite; its weights may be damaged"};
  return a_squared * b_squared > 0 ? std::clamp(product / std::sqrt(a_squared * b_squared), -1.0, 1.0) : 0;
}

/// A chain without logits.
inline void append_rows(std::vector<Row>& rows, const Piece& piece, SequenceId sequence) {
  for (std::uint32_t at = 0; at < piece.size(); ++at) rows.push_back({piece[at], at, sequence, Row::no_parent, false});
}

/// Computes rows without logits, and calls `tap(layers_done, first_row, residuals)` before the first layer and after
/// each. Windows and recurrent states may spread the rows over several passes, each of which has the next few.
template <class Tap>
void forward_tapped(Model& model, std::span<const Row> rows, const Tap& tap) {
  std::size_t first_row = 0;
  std::size_t end_row = 0;
  const auto tap_pass = [&](std::uint32_t done, std::span<float> residuals) {
    if (done == 0) first_row = std::exchange(end_row, end_row + residuals.size() / model.placement().model.width);
    tap(done, first_row, residuals);
  };
  model.forward(rows, {}, {.tap = tap_pass});
}

/// Both are means over the tokens.
struct LayerEffects {
  std::vector<double> similarities;  ///< The cosine of each layer's input and output.
  std::vector<double> changes;       ///< [layer][width]: its output less its input.
};

/// The model's batch and context hold two pieces.
inline LayerEffects measure_effects(Model& model, std::span<const Piece> pieces) {
  const std::size_t layers = model.placement().model.layers;
  const std::size_t width = model.placement().model.width;
  const std::size_t lead_in = Pieces::lead_in(pieces.front());
  const auto tokens = static_cast<double>(pieces.size() * (pieces.front().size() - lead_in));
  LayerEffects effects{std::vector<double>(layers), std::vector<double>(layers * width)};
  std::vector<Row> rows;
  std::vector<float> before;
  const auto tap = [&](std::uint32_t done, std::size_t first_row, std::span<float> after) {
    for (std::size_t row = 0; row < after.size() / width && done > 0; ++row) {
      if (rows[first_row + row].position < lead_in) continue;
      const std::span input = std::span{before}.subspan(row * width, width);
      const std::span output = after.subspan(row * width, width);
      effects.similarities[done - 1] += cosine(input, output) / tokens;
      for (std::size_t i = 0; i < width; ++i)
        effects.changes[(done - 1) * width + i] += (output[i] - input[i]) / tokens;
    }
    before.assign(after.begin(), after.end());
  };
  for (std::size_t first = 0; first < pieces.size(); first += 2) {
    rows.clear();
    for (SequenceId sequence = 0; sequence < 2 && first + sequence < pieces.size(); ++sequence)
      append_rows(rows, pieces[first + sequence], sequence);
    forward_tapped(model, rows, tap);
    for (const SequenceId sequence : {0, 1}) model.cache().truncate(sequence, 0);
  }
  return effects;
}

/// Each token goes through the model twice: whole, and as a draft would, without a random quarter of the layers. A fit
/// of the final vectors' distance to the layers that were missing then rates all layers at once.
class ImportanceTrial {
 public:
  /// `changes` stand in for missing layers. `final_weights` are the last norm's.
  ImportanceTrial(Model& model, std::span<const double> changes, std::span<const float> final_weights)
      : model_{model},
        layers_{model.placement().model.layers},
        width_{final_weights.size()},
        changes_{changes},
        final_weights_{final_weights} {}

  void run(const Piece& piece) {
    std::vector<Row> rows;
    append_rows(rows, piece, 0);
    const std::size_t lead_in = Pieces::lead_in(piece);
    for (std::uint32_t at = lead_in; at < piece.size(); ++at)
      rows.push_back({piece[at], at, 0, static_cast<std::int32_t>(at - 1), false});
    std::vector<float> finals;
    const auto tap = [&](std::uint32_t done, std::size_t first_row, std::span<float> all) {
      const std::span drafts = all.subspan(std::min(left_after(piece.size(), first_row) * width_, all.size()));
      if (done > 0) undo(done - 1, distances_.size() + left_after(first_row, piece.size()), drafts);
      before_.assign(drafts.begin(), drafts.end());
      if (done == layers_) finals.insert(finals.end(), all.begin(), all.end());
    };
    forward_tapped(model_, rows, tap);
    model_.cache().truncate(0, 0);

    for (std::size_t i = 0; i < finals.size(); ++i) finals[i] *= final_weights_[i % width_];
    const auto final_of = [&](std::size_t row) { return std::span{finals}.subspan(row * width_, width_); };
    for (std::size_t at = lead_in; at < piece.size(); ++at)
      distances_.push_back(1 - cosine(final_of(at), final_of(piece.size() + at - lead_in)));
  }

  /// What each layer's absence adds to the distance, by least squares. The layers go missing independently, so fitting
  /// one at a time settles in a few rounds.
  std::vector<double> importances() const {
    std::vector<double> weights(layers_);
    std::vector<double> rest = distances_;
    for (std::size_t step = 0; step < 8 * layers_; ++step) {
      const std::size_t layer = step % layers_;
      std::array<double, 2> sums{};
      std::array<double, 2> counts{};
      for (std::size_t sample = 0; sample < rest.size(); ++sample) {
        sums[misses(sample, layer)] += rest[sample];
        ++counts[misses(sample, layer)];
      }
      const double more = sums[1] / std::max(counts[1], 1.0) - sums[0] / std::max(counts[0], 1.0);
      weights[layer] += more;
      for (std::size_t sample = 0; sample < rest.size(); ++sample) rest[sample] -= misses(sample, layer) ? more : 0;
    }
    return weights;
  }

 private:
  static bool misses(std::size_t sample, std::size_t layer) { return split_mix(split_mix(0, sample), layer) % 4 == 0; }

  void undo(std::size_t layer, std::size_t first_sample, std::span<float> drafts) const {
    for (std::size_t row = 0; row < drafts.size() / width_; ++row) {
      if (!misses(first_sample + row, layer)) continue;
      for (std::size_t i = 0; i < width_; ++i)
        drafts[row * width_ + i] = before_[row * width_ + i] + static_cast<float>(changes_[layer * width_ + i]);
    }
  }

  Model& model_;
  std::size_t layers_;
  std::size_t width_;
  std::span<const double> changes_;
  std::span<const float> final_weights_;
  std::vector<float> before_;
  std::vector<double> distances_;
};

}  // namespace ntx::detail
