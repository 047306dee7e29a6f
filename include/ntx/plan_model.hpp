// The steps from a header to a blueprint, which an engine and a preview share.
#pragma once

#include <filesystem>
#include <optional>

#include "ntx/calibrate/choose_layers.hpp"
#include "ntx/speculate/draft_file.hpp"

namespace ntx::detail {

/// Opens the `draft` model if there is one, and leaves `file` with the layers that `choose_layers(tokenizer)` keeps.
template <quant::Quant Quant, tier::TierPolicy Policy, class ChooseLayers>
Blueprint plan_model(ModelFile& file, const std::optional<Tokenizer>& found, const Options& options,
                     const Policy& policy, Hardware hardware, Measuring measuring, std::optional<DraftFile>& draft,
                     const ChooseLayers& choose_layers) {
  const auto tokenizer = [&]() -> const Tokenizer& { return required_tokenizer(found, file.header.files.front()); };
  file.check(options);
  if (options.speculation.enabled()) tokenizer();
  if (const std::filesystem::path& path = options.speculation.draft_model; !path.empty()) {
    hardware.draft =
        draft.emplace(Quant{}, path, tokenizer(), context_of(options, file.description.shape), hardware).memory();
  }
  SkippedLayers skipped;
  if (options.skip.enabled() || options.speculation.self) {
    const LayerChoice choice = choose_layers(tokenizer());
    file.description = choice.apply(file.description);
    skipped = choice.skipped;
  }
  Blueprint blueprint = Planning{file, hardware, options, measuring}.with(policy);
  blueprint.placement.skipped = skipped;
  return blueprint;
}

}  // namespace ntx::detail
