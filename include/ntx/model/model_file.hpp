// A model's header, read and checked.
#pragma once

#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "ntx/gguf/reader.hpp"
#include "ntx/model/architecture.hpp"
#include "ntx/model/planner.hpp"
#include "ntx/quant/sets.hpp"

namespace ntx::detail {

/// Fills in the defaults that do not depend on the model, and refuses what can never work.
inline Options checked(Options options) {
  constexpr std::uint32_t most_context = 1 << 24;
  constexpr std::uint32_t most_batch = 1 << 14;
  constexpr unsigned most_threads = 1024;
  if (options.context > most_context) throw UsageError{concat("the context can be at most ", most_context)};
  if (options.batch == 0 || options.batch > most_batch) throw UsageError{concat("the batch must be 1 to ", most_batch)};
  if (options.threads > most_threads) throw UsageError{concat("there can be at most ", most_threads, " threads")};
  if (options.threads == 0) options.threads = usable_cpus();
  if (!options.on_note) options.on_note = [](std::string_view) {};
  if (!options.on_progress) options.on_progress = [](std::uint64_t, std::uint64_t) {};
  return options;
}

struct ModelFile {
  std::vector<FormatKernels> formats;
  gguf::Header header;
  Description description;  ///< Points into `formats`.

  template <quant::Quant Quant, io::IoBackend Io>
  static ModelFile open(Io& io, const std::filesystem::path& path) {
    ModelFile file{
        bind_formats<FileFormats<Quant>>(), gguf::read_header(io, path, quant::layouts_of<FileFormats<Quant>>()), {}};
    file.description = describe_model(file.header, file.formats);
    return file;
  }

  template <tier::TierPolicy Policy>
  Blueprint plan(const Policy& policy, const DeviceInfo& device, const Options& options, const Budgets& budgets) const {
    if (options.context > description.shape.trained_context) {
      options.on_note(
          concat("the model was trained for ", description.shape.trained_context, " tokens, not ", options.context));
    }
    Planner planner{description, header.header_bytes, device, options, budgets};
    tier::Plan plan = policy.plan(planner.tensors(), planner.budget(), options.speeds);
    Blueprint blueprint = std::move(planner).adopt(std::move(plan));
    blueprint.placement.files = header.files;
    return blueprint;
  }
};

}  // namespace ntx::detail
