// Decides whether a model drafts with an MTP block.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "ntx/engine/setup.hpp"
#include "ntx/model/shortlist.hpp"

namespace ntx::detail {

/// The block takes the model's cells, rotations and hidden states as they are.
inline void check_mtp_fits(const Description& block, const Description& model, const std::string& name) {
  const auto refuse_unless_equal = [&](const char* what, const auto& own, const auto& wanted) {
    if (own == wanted) return;
    throw FormatError{
        concat(name, ": its MTP block is for another model: its ", what, " is ", own, ", and the model's ", wanted)};
  };
  refuse_unless_equal("architecture", block.shape.architecture, model.shape.architecture);
  refuse_unless_equal("width", block.shape.width, model.shape.width);
  refuse_unless_equal("number of streams", block.streams, model.streams);
  refuse_unless_equal("number of rotated pairs", block.rotated_pairs(), model.rotated_pairs());
  refuse_unless_equal("vocabulary", block.shape.vocabulary, model.shape.vocabulary);
}

inline std::unique_ptr<MtpPlan> plan_mtp(const Setup& setup, ModelFile& file, const Hardware& hardware,
                                         const Options& options) {
  const std::string name = file.header.files.front().string();
  Description block = describe_mtp(file.header, file.formats);
  check_mtp_fits(block, setup.model, name);
  if (const std::string obstacle = gpu_obstacle(block);
      hardware.device.kernels == KernelFamily::cuda && !obstacle.empty())
    throw DeviceError{concat(name, ": its MTP block cannot run on the GPU: ", obstacle)};
  const Options own{
      .context = context_of(options, setup.model.shape), .cache_type = options.cache_type, .cpu_share = 0};
  Placement placement = place_resident(block, own, Speculation::usual_level,
                                       &file == &setup.file ? 0 : file.header.header_bytes, hardware);
  if (const std::optional<ShortlistLayout> shortlist = ShortlistLayout::of(setup.model)) {
    MemoryUse& near = hardware.device.own_memory ? placement.vram : placement.ram;
    near.scratch += round_up(shortlist->bytes, hardware.device.granule);
  }
  placement.fingerprint = file.fingerprint;
  return std::make_unique<MtpPlan>(MtpPlan{&file, std::move(block), std::move(placement)});
}

/// Why the model's own block would not pay in these budgets, or nothing, and then setup.mtp is set. It goes by typical
/// speeds, so that the choice is the same at every start.
inline std::string try_own_mtp(Setup& setup, const Hardware& hardware, Options options) {
  constexpr double most_slowdown = 1.2;  // Of a pass, by the weights that the block displaces.
  options.on_note = [](std::string_view) {};
  const double plain = predict(place(setup, hardware, options, Measuring::never)).seconds;
  try {
    std::unique_ptr<MtpPlan> plan = plan_mtp(setup, setup.file, hardware, options);
    Hardware shared = hardware;
    shared.draft = memory_of(plan->placement);
    options.speculation.mtp = true;
    if (predict(place(setup, shared, options, Measuring::never)).seconds > most_slowdown * plain)
      return "it would push too many weights out of memory; --mtp uses it anyway";
    setup.mtp = std::move(plan);
    return {};
  } catch (const BudgetError&) {
    return "the budgets have no room for it";
  } catch (const Error& error) {
    return error.what();
  }
}

/// Follows choose_layers(). Returns the options with Speculation::mtp settled.
inline Options choose_mtp(Setup& setup, Hardware& hardware, Options options) {
  Speculation& speculation = options.speculation;
  const bool has_block = has_mtp_block(setup.file.header);
  if (setup.draft && setup.draft->file.description.is_mtp) {
    if (speculation.mtp == false)
      throw UsageError{concat(speculation.draft_model.string(), ": is an MTP block, but MTP is turned off")};
    setup.mtp = plan_mtp(setup, setup.draft->file, hardware, options);
    speculation.draft_model.clear();
  } else if (speculation.mtp == true) {
    if (setup.draft) throw UsageError{"choose one drafter: the MTP block or a draft model"};
    if (!has_block) {
      throw UsageError{concat(setup.file.header.files.front().string(),
                              ": has no MTP block; a separate mtp- file goes in --draft-model")};
    }
    setup.mtp = plan_mtp(setup, setup.file, hardware, options);
  } else if (!speculation.mtp && has_block && !speculation.has_other_drafter() && speculation.depth != 0U &&
             setup.found_tokenizer) {
    if (const std::string cause = try_own_mtp(setup, hardware, options); !cause.empty())
      options.on_note("the MTP block is not used: " + cause);
  }
  speculation.mtp = setup.mtp != nullptr;
  if (setup.mtp) hardware.draft = memory_of(setup.mtp->placement);
  check(speculation, options.batch);
  return options;
}

}  // namespace ntx::detail
