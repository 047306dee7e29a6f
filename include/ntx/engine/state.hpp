// What an engine holds, and the steps that load it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "ntx/engine/choose_mtp.hpp"
#include "ntx/engine/select_gpu.hpp"
#include "ntx/model/transformer.hpp"
#include "ntx/speculate/model_drafters.hpp"
#include "ntx/speculate/mtp_drafter.hpp"
#include "ntx/speculate/speculator.hpp"

namespace ntx::detail {

/// Later members point into earlier ones, so it never moves.
struct EngineState {
  std::unique_ptr<Device> gpu;  ///< Null if the CPU does all the work.
  std::unique_ptr<HostDevice> cpu;
  std::unique_ptr<Setup> setup;
  Placement placement;
  std::unique_ptr<Transformer> transformer;
  std::unique_ptr<Transformer> draft;
  std::unique_ptr<Speculator> speculator;

  Device& device() const { return gpu ? *gpu : *cpu; }
};

inline void prepare_load(const EngineState& state, ModelFile& file, const Placement& placement,
                         const Options& options) {
  AnyBackend& backend = *file.backend;
  backend.prepare({.spare_ram = spare_of(placement.ram), .gpu = options.main_gpu});
  file.watch.check_names();
  for (io::FileId id = 0; id < file.header.files.size(); ++id) file.watch.add_mapping(id, backend.mapping(id));
  state.device().attach();
}

inline void load_kernels(const Device& device, const Description& model) {
  for (const FormatKernels* format : model.formats_in_use()) {
    if (device.info().kernels == KernelFamily::cuda && format->cuda.load != nullptr) format->cuda.load();
  }
}

/// Reads the weights, with those of the MTP block if the placement has one.
inline std::unique_ptr<Transformer> load_weights(const EngineState& state, ModelFile& file, const Description& model,
                                                 const Placement& placement, const Options& options,
                                                 std::unique_ptr<CpuPartner> partner = nullptr) {
  prepare_load(state, file, placement, options);
  Device& device = state.device();
  load_kernels(device, model);
  std::optional<MtpSource> mtp;
  if (placement.mtp) {
    const MtpPlan& plan = *state.setup->mtp;
    if (plan.file != &file) prepare_load(state, *plan.file, plan.placement, options);
    load_kernels(device, plan.block);
    mtp.emplace(MtpSource{plan.block, plan.placement, *plan.file->backend});
  }
  return std::make_unique<Transformer>(
      model, placement, file.watch, state.cpu->info(),
      WeightSources{*file.backend,
                    device,
                    std::move(partner),
                    state.setup->policies.tier.cache_rule,
                    {options.on_note, options.on_progress}},
      [&tokenizer = state.setup->found_tokenizer](Token token) {
        return tokenizer && std::cmp_less(token, tokenizer->size()) && tokenizer->starts_message(token);
      },
      mtp);
}

/// Null if the CPU has no share.
inline std::unique_ptr<CpuPartner> make_partner(const EngineState& state) {
  const Placement& placement = state.placement;
  bool shares = false;
  for (std::uint32_t rows = 1; rows <= tier::Plan::most_shared_rows; rows *= 2) shares |= placement.cpu_share(rows) > 0;
  if (!shares) return nullptr;
  const WorkspaceLayout workspace{state.setup->model, state.gpu->info(), state.cpu->info(), placement.capacity};
  return std::make_unique<CpuPartner>(*state.gpu, *state.cpu, workspace.partner);
}

/// Sets the placement, and returns the partner that it calls for. Only trying shows whether the CPU can be one; if not,
/// the model is placed again without.
inline std::unique_ptr<CpuPartner> place_with_partner(EngineState& state, const Hardware& hardware, Options options) {
  state.placement = place(*state.setup, hardware, options, Measuring::if_needed);
  std::unique_ptr<CpuPartner> partner = make_partner(state);
  if (!partner || partner->usable()) return partner;
  const std::string cause = "the CPU cannot share the work, since the GPU cannot reach pinned memory here";
  if (options.cpu_share) throw DeviceError{cause};
  options.on_note(cause);
  options.cpu_share = 0;
  state.placement = place(*state.setup, hardware, options, Measuring::if_needed);
  return nullptr;
}

/// Null if there is none.
inline std::unique_ptr<TextDrafter> make_drafter(EngineState& state, const Options& options) {
  const Speculation& speculation = options.speculation;
  Transformer& model = *state.transformer;
  if (state.placement.mtp) return std::make_unique<MtpDrafter>(model, state.setup->tokenizer().size());
  if (speculation.self) return std::make_unique<SelfDrafter>(model, state.setup->tokenizer().size());
  if (speculation.drafter) return std::make_unique<UsersDrafter>(speculation.drafter);
  DraftFile* const draft = state.setup->draft.get();
  if (draft == nullptr) return nullptr;
  state.draft = load_weights(state, draft->file, draft->file.description, draft->placement, options);
  return std::make_unique<DraftModelDrafter>(*state.draft, draft->tokens);
}

/// `options` have been checked. `gpu` stands in for the GPU, unless it is null.
inline std::unique_ptr<EngineState> load_engine(const std::filesystem::path& path, const Options& options,
                                                Policies policies, std::unique_ptr<Device> gpu) {
  auto state = std::make_unique<EngineState>();
  // A backend that uses a GPU takes the thread's, so one that was asked for by number is opened first.
  if (!gpu && options.main_gpu > 0) gpu = select_gpu(options.device, options, "");
  Setup& setup = *(state->setup = std::make_unique<Setup>(path, std::move(policies)));
  setup.file.check_weights();
  setup.file.take_fingerprint();
  read_text_keys(setup, options);
  const std::string obstacle = gpu_obstacle(setup.file.description);
  if (!gpu || (options.main_gpu > 0 && !obstacle.empty())) gpu = select_gpu(options.device, options, obstacle);
  state->gpu = std::move(gpu);
  state->cpu = open_cpu(setup, options);
  const DeviceInfo& device = state->device().info();
  Hardware hardware{device, state->gpu.get(), *state->cpu, resolve_budgets(options, device, Excess::lowered)};

  choose_layers(setup, hardware, options, [&](std::uint32_t tokens) -> Model& {
    state->placement = place_for_study(setup.file, hardware, options, tokens);
    return *(state->transformer = load_weights(*state, setup.file, setup.file.description, state->placement, options));
  });
  state->transformer.reset();

  const Options settled = choose_mtp(setup, hardware, options);
  std::unique_ptr<CpuPartner> partner = place_with_partner(*state, hardware, settled);
  options.on_plan({state->placement, [&]() -> const Tokenizer& { return setup.tokenizer(); }});
  state->transformer = load_weights(*state, setup.file, setup.model, state->placement, settled, std::move(partner));
  if (setup.found_tokenizer) {
    state->speculator = std::make_unique<Speculator>(*state->transformer, setup.tokenizer().size(), settled.speculation,
                                                     make_drafter(*state, settled));
  }
  return state;
}

}  // namespace ntx::detail
