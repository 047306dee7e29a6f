// A model's layers on one text: remembered, or measured now.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ntx/calibrate/builtin_text.hpp"
#include "ntx/calibrate/layer_effects.hpp"
#include "ntx/calibrate/skip_cost.hpp"
#include "ntx/model/pass_memory.hpp"
#include "ntx/model/planning.hpp"
#include "ntx/tier/adaptive.hpp"

namespace ntx::detail {

/// Loads the whole model, with a context and a batch of that many tokens. Throws a BudgetError if that does not fit.
using LoadWhole = std::function<Model&(std::uint32_t tokens)>;

/// One device does all the arithmetic, so that the measurements repeat.
inline Blueprint plan_for_study(const ModelFile& file, const Hardware& hardware, const Options& options,
                                std::uint32_t tokens) {
  const ModelShape& shape = file.description.shape;
  const std::uint64_t logit_rows = hardware.budgets.ram / 8 / (shape.vocabulary * sizeof(float));
  // Two copies of the residual, and the mean changes.
  const std::uint64_t sums = (tokens + 2 * std::uint64_t{shape.layers}) * shape.width * sizeof(double);
  const Options study{.context = tokens,
                      .batch = tokens,
                      .threads = options.threads,
                      .cpu_share = hardware.device.own_memory ? std::optional{0.0} : std::nullopt,
                      .speeds = tier::typical_speeds,
                      .logit_rows = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(logit_rows, 2, tokens)),
                      .callers_ram = options.callers_ram + sums};
  return Planning{file, hardware, checked(study), Measuring::if_needed}.with(tier::Adaptive{});
}

/// Each result is missing only if it was not remembered and there is no `load`.
class LayerStudy {
 public:
  using Numbers = std::optional<std::vector<double>>;

  template <io::IoBackend Io>
  LayerStudy(const Description& model, Io& io, const Tokenizer& tokenizer, const Options& options, LoadWhole load)
      : shape_{model.shape},
        tokenizer_{tokenizer},
        options_{options},
        text_{options.calibration_text ? *options.calibration_text : builtin_calibration_text},
        load_{std::move(load)},
        final_weights_{read_vector(model.vectors[model.output_norm], io)},
        pieces_{text_, tokenizer, std::min<std::size_t>(Pieces::longest, std::max(shape_.trained_context, 4U))},
        key_{concat("model ", std::hex, fingerprint(model, io), "; text ", stable_hash(text_), "; ")} {}

  Numbers similarities() {
    return remembered("similarities", shape_.layers, [&] { return effects().similarities; });
  }
  Numbers changes() {
    return remembered("changes", std::size_t{shape_.layers} * shape_.width, [&] { return effects().changes; });
  }
  /// How much each layer is missed where its mean change stands in for it, as in a draft, or where nothing does.
  Numbers importances() {
    return remembered("importances", shape_.layers, [&] { return run_trial(effects().changes); });
  }
  Numbers harms() {
    return remembered("harms", shape_.layers,
                      [&] { return run_trial(std::vector<double>(std::size_t{shape_.layers} * shape_.width)); });
  }

  /// On two of the pieces that are not held out, for choosing between sets.
  std::optional<double> divergence(std::span<const std::uint32_t> skipped) {
    const Numbers numbers = remembered("divergence" + without(skipped), 1, [&] {
      Model& model = whole();
      return std::vector{
          measure_skip_cost(model, skipped, std::array{pieces_.fitted.front(), pieces_.fitted.back()}).kl_divergence};
    });
    return numbers ? std::optional{numbers->front()} : std::nullopt;
  }

  std::optional<SkipCost> cost(std::span<const std::uint32_t> skipped) {
    const Numbers numbers = remembered("cost" + without(skipped), 5, [&] {
      Model& model = whole();
      const auto [before, after, divergence, agreement, tokens] = measure_skip_cost(model, skipped, pieces_.held_out);
      return std::vector{before, after, divergence, agreement, static_cast<double>(tokens)};
    });
    if (!numbers) return std::nullopt;
    const std::vector<double>& cost = *numbers;
    return SkipCost{cost[0], cost[1], cost[2], cost[3], static_cast<std::size_t>(cost[4])};
  }

 private:
  /// Of the tensors' names and types, and a sample of each matrix. It follows a file that is moved, and tells a model
  /// from its fine-tunes.
  template <io::IoBackend Io>
  static std::uint64_t fingerprint(const Description& model, Io& io) {
    std::uint64_t hash = stable_hash(concat(model.shape.name, model.rope_base));
    for (const auto& [tensor, format] : model.matrices) {
      const std::string sample = sample_of(io, {tensor.file, tensor.offset, tensor.bytes()});
      hash = stable_hash(concat(tensor.name, format->layout.name, tensor.bytes(), sample), hash);
    }
    for (const Layer& layer : model.layers) {
      if (layer.experts.empty()) continue;
      hash = stable_hash(sample_of(io, layer.experts.front()[down_slice].extent), hash);
    }
    return hash;
  }

  template <io::IoBackend Io>
  static std::string sample_of(Io& io, const Extent& extent) {
    std::string sample(std::min<std::uint64_t>(extent.bytes / 2, 1024), '\0');
    io::read_range(io, extent.file, extent.offset + extent.bytes / 2, std::as_writable_bytes(std::span{sample}));
    return sample;
  }

  Numbers remembered(const std::string& subject, std::size_t count,
                     const std::function<std::vector<double>()>& measure) {
    Numbers numbers = options_.remeasure && load_ ? std::nullopt : cache_.load(key_ + subject, count);
    if (numbers || !load_) return numbers;
    numbers = measure();
    try {
      cache_.store(key_ + subject, *numbers);
    } catch (const IoError& error) {
      options_.on_note(concat("cannot keep what was measured of the layers: ", error.what()));
    }
    return numbers;
  }

  static std::string without(std::span<const std::uint32_t> skipped) {
    std::string text = " without";
    for (const std::uint32_t layer : skipped) text += concat(' ', layer);
    return text;
  }

  std::vector<double> run_trial(std::span<const double> stand_ins) {
    ImportanceTrial trial{whole(), stand_ins, final_weights_};
    for (const Piece& piece : pieces_.fitted) trial.run(piece);
    return trial.importances();
  }

  /// Small budgets get shorter pieces.
  Model& whole() {
    if (whole_ == nullptr) options_.on_note("measuring the layers on the whole model; the result is kept");
    while (whole_ == nullptr) {
      const std::size_t length = pieces_.fitted.front().size();
      try {
        whole_ = &load_(static_cast<std::uint32_t>(2 * length));
      } catch (const BudgetError& error) {
        if (length <= Pieces::shortest) {
          const std::string_view cause = error.what();
          throw BudgetError{concat("cannot measure the layers: ", cause.substr(0, cause.rfind(". "))),
                            error.vram_needed, error.ram_needed};
        }
        pieces_ = {text_, tokenizer_, length / 2};
      }
    }
    return *whole_;
  }

  const LayerEffects& effects() {
    Model& model = whole();
    if (!effects_) effects_ = measure_effects(model, pieces_.fitted);
    return *effects_;
  }

  const ModelShape& shape_;
  const Tokenizer& tokenizer_;
  const Options& options_;
  std::string_view text_;
  LoadWhole load_;
  std::vector<float> final_weights_;
  Pieces pieces_;
  std::string key_;
  MeasurementCache cache_{cache_folder("layers"), "ntx layers 1"};
  Model* whole_ = nullptr;
  std::optional<LayerEffects> effects_;
};

}  // namespace ntx::detail
