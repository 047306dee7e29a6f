// ntx-plan: shows where a model would go, how fast it would run there, and what more memory would buy.
#include <iostream>
#include <optional>
#include <set>
#include <string>

#include "common/fetch_program.hpp"
#include "common/shape_header.hpp"
#include "plan/comparison.hpp"

namespace {

using namespace ntx;

/// The flags that stand in for a model's file.
struct ShapeFlags {
  explicit ShapeFlags(CLI::App& app) {
    flag = app.add_option("--shape", name, "Plan without a file, for one of " + tool::shape_names())
               ->excludes("--model", "--hf-repo");
    app.add_option("--type", type, "With --shape, one of " + tool::type_names() + " (default: the popular file's)")
        ->needs(flag);
  }

  tool::PlannedModel model() const {
    const tool::HeaderFile file = tool::header_of_shape(name, type);
    return {file.name, {file}};
  }

  CLI::Option* flag = nullptr;
  std::string name;
  std::optional<std::string> type;
};

void plan_model(const tool::PlannedModel& model, const tool::Forecaster& forecaster, bool json) {
  tool::Outlook outlook = forecaster.outlook(model);
  forecaster.add_alternatives(outlook, model);
  if (json) return tool::print_json(tool::to_json(outlook));
  tool::print_outlook(std::cout, outlook);
}

void plan_repository(const std::string& name, const tool::Forecaster& forecaster, bool json) {
  const auto survey = nlohmann::json::parse(tool::run_fetch(name, {"--headers"})).get<tool::Survey>();
  const tool::Comparison comparison{survey, forecaster};
  if (json) return tool::print_json(comparison.json());
  comparison.print(std::cout);
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app{"Predicts a model's placement, speed and bottleneck, without downloading or loading it.", "ntx-plan"};
  tool::EngineFlags flags{app};
  flags.add_speculation(app);
  flags.add_parallel(app, 1, 0)->description("Plan room for this many requests at once, and predict their speed");
  ShapeFlags shape{app};
  tool::Machine machine{app};
  const CLI::Option& local = *app.get_option("--model");
  const CLI::Option& remote = *app.get_option("--hf-repo");
  app.final_callback([&] {
    if (!local && !remote && !*shape.flag)
      throw UsageError{"give a model, with -m FILE or -hf OWNER/REPO[:QUANT], or its shape, such as --shape 70b"};
  });
  // Every quant of a repository would repeat them.
  std::set<std::string> notes;
  flags.options.on_note = [&notes, tell = flags.options.on_note](std::string_view note) {
    if (notes.emplace(note).second) tell(note);
  };

  return tool::run(app, argc, argv, [&] {
    machine.describe(flags.options);
    const tool::Forecaster forecaster{flags, machine};
    if (remote) return plan_repository(remote.as<std::string>(), forecaster, flags.json);
    plan_model(local ? tool::PlannedModel{flags.model_path()} : shape.model(), forecaster, flags.json);
  });
}
