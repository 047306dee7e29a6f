#include "common/options.hpp"

#include <charconv>
#include <iostream>

#include "common/cache_advice.hpp"
#include "common/interrupt.hpp"
#include "common/pcie.hpp"
#include "common/progress_bar.hpp"
#include "common/report.hpp"
#include "common/size_flag.hpp"
#include "ntx/core/file.hpp"

namespace ntx::tool {
namespace {

/// A flag that chooses among `names` at run time, unless the build's option of the same name has chosen already.
void add_choice(CLI::App& app, const std::string& option, std::string& choice, const std::vector<std::string>& names,
                const char* help) {
  const std::string built = choice;
  // nvme-gpu is a setting of the backend nvme.
  const auto option_for = [](const std::string& name) { return name.substr(0, name.find('-')); };
  const auto set = [=, &choice](const std::string& name) {
    if (name == "auto") return;
    if (built != "auto" && option_for(name) != built) {
      throw UsageError{util::concat("--", option, ": this build has only ", built, "; for ", name, ", build with -D",
                                    option, "=", option_for(name))};
    }
    choice = name;
  };
  const std::string only = built == "auto" ? "" : "; this build has only " + built;
  app.add_option_function<std::string>("--" + option, set, help + only)->check(CLI::IsMember(names));
}

// Templates, so that a specialised build compiles none of the others.

template <class Policy>
Policy make_policy(const std::string& name) {
  if constexpr (std::same_as<Policy, tier::Auto>) {
    if (name == "resident") return tier::Resident{};
    if (name == "streaming") return tier::Streaming{};
  }
  return {};
}

template <class Backend>
Backend make_backend(const std::string& name) {
  if constexpr (std::same_as<Backend, io::Auto>) {
    if (name == "pread") return io::Pread{};
    if (name == "mmap") return io::Mmap{};
    if (name == "uring") return io::Uring{};
    if (name == "cufile") return io::CuFile{};
  }
  if constexpr (std::constructible_from<Backend, io::Nvme>) {
    if (name.starts_with("nvme")) return io::Nvme{{.gpu_driven = name == "nvme-gpu"}};
  }
  return Backend{};
}

}  // namespace

EngineFlags::EngineFlags(CLI::App& app) : model{app, "A GGUF file, or any of its shards; with --io nvme, its map"} {
  const auto add_speed = [&](const std::string& flag, double& speed, const char* help) {
    const auto parse = [flag, &speed](double gigabytes) {
      if (!(gigabytes > 0 && gigabytes < 1e6))
        throw UsageError{util::concat(flag, ": ", gigabytes, " is not a speed in GB/s")};
      speed = gigabytes * 1e9;
    };
    app.add_option_function<double>(flag, parse, help)->type_name("GB/S");
  };
  const auto set_share = [this](const std::string& text) {
    if (text == "auto") return;
    double share = 0;
    const auto [rest, status] = std::from_chars(text.data(), text.data() + text.size(), share);
    if (status != std::errc{} || *rest != '\0' || !(share >= 0 && share <= 1)) {
      throw UsageError{"--cpu-share: '" + text + "' is neither auto nor a number from 0 to 1"};
    }
    options.cpu_share = share;
  };
  const auto set_device = [this](const std::string& name) {
    options.device = name == "cpu" ? DeviceChoice::cpu : name == "cuda" ? DeviceChoice::cuda : DeviceChoice::automatic;
  };
  const auto set_cache_type = [this](const std::string& name) {
    options.cache_type = name == "q8_0" ? CacheType::q8_0 : CacheType::f16;
  };

  add_size(app, "--vram", options.vram, "All that ntx may take of VRAM, such as 24G (default: what is free)");
  add_size(app, "--ram", options.ram, "All that ntx may take of RAM (default: what is available)");
  app.add_option("-c,--ctx-size", options.context, "Tokens of context (default: 4096, or the model's if smaller)")
      ->transform(at_least(0));
  app.add_option("-b,--batch-size", options.batch,
                 "The most tokens in one pass (default: 512, or more where a GPU streams weights)")
      ->transform(at_least(1));
  app.add_option_function<std::string>("--cache-type", set_cache_type,
                                       "How the KV cache holds its numbers (default: f16)")
      ->check(CLI::IsMember({"f16", "q8_0"}));
  app.add_option("--checkpoints", options.checkpoints,
                 "Earlier recurrent states or sliding windows to keep (default: what fits in 256 MiB)")
      ->transform(at_least(0));
  app.add_option("-t,--threads", options.threads,
                 "Threads for the CPU's arithmetic (default: from the physical cores and RAM's speed)")
      ->transform(at_least(0));
  app.add_option_function<std::string>("--device", set_device, "Where to compute")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  app.add_option("--main-gpu", options.main_gpu, "Which GPU to use, counting from 0")->transform(at_least(0));
  add_choice(app, "tier", tier_, {"auto", "adaptive", "resident", "streaming"}, "How to place the weights");
  add_choice(app, "io", io_, {"auto", "pread", "mmap", "uring", "cufile", "nvme", "nvme-gpu"}, "How to read the files");
  app.add_option_function<std::string>("--cpu-share", set_share,
                                       "The part of the RAM tier that the CPU multiplies beside the GPU")
      ->type_name("auto|0..1");
  app.add_option_function<std::string>(
         "--pcie", [this](const std::string& text) { options.speeds.link = pcie_speed(text); },
         "PCIe's generation and lanes, such as 4x16, or its speed, instead of the measured one")
      ->type_name("4x16|GB/S");
  add_speed("--host-bw", options.speeds.host, "The speed at which the CPU reads RAM, likewise");
  add_speed("--disk-bw", options.speeds.disk, "The drive's speed, likewise");
  add_speed("--gpu-bw", options.speeds.gpu, "The speed at which the GPU reads VRAM, likewise");
  app.add_flag("--remeasure", options.remeasure, "Measure this machine's speeds, and the layers, again");
  app.add_option("--skip-layers", options.skip.count, "Lossy: leave out this many layers, those that matter least")
      ->transform(at_least(0));
  app.add_option("--skip-threshold", options.skip.threshold,
                 "Lossy: leave out the layers whose input and output have a greater cosine similarity");
  app.add_option_function<std::string>(
         "--calibrate", [this](const std::string& file) { options.calibration_text = read_text(file); },
         "The text to measure layers on (default: a built-in one)")
      ->type_name("FILE");
  app.add_flag("--json", json, "Print the result as one JSON value");

  options.shrink_cuda_stacks = true;
  options.speculation.mtp = false;  // A tool without the flags for speculation makes no text.
  options.on_note = [&app](std::string_view note) { std::cerr << app.get_name() << ": " << note << '\n'; };
  options.on_progress = ProgressBar{"loading"};
}

CLI::Option* EngineFlags::add_parallel(CLI::App& app, std::uint32_t usual, std::uint32_t usual_with_state) {
  options.logit_rows = usual;
  options.sequences = usual_with_state;
  const auto set = [this](std::uint32_t count) { options.logit_rows = options.sequences = count; };
  const std::string help = util::concat("The most requests in one pass (default: ", usual, ", or room for ",
                                        usual_with_state, " with recurrent layers or sliding windows)");
  return app.add_option_function<std::uint32_t>("--parallel", set, help)->transform(at_least(1));
}

void EngineFlags::add_speculation(CLI::App& app) {
  Speculation& speculation = options.speculation;
  speculation.mtp.reset();
  app.add_flag_function(
      "--mtp,!--no-mtp", [&speculation](std::int64_t count) { speculation.mtp = count > 0; },
      "Draft with the file's MTP block (default: if it has one, and there is room)");
  app.add_option("--draft-model", speculation.draft_model,
                 "A small model with the same vocabulary, or an mtp- file, to draft tokens with")
      ->type_name("FILE")
      ->check([](const std::string& name) { return name.empty() ? "the file's name is empty" : ""; });
  app.add_flag("--self-spec", speculation.self, "Draft tokens with the model's own resident layers");
  app.add_flag("--lookup", speculation.lookup, "Draft tokens from the prompt and the output so far");
  app.add_option("--draft-k", speculation.depth, "The depth of the tree of draft tokens (default: what pays)")
      ->transform(at_least(0));
  app.add_option("--draft-nodes", speculation.nodes, "The draft tokens in a pass (default: what pays)")
      ->transform(at_least(0));
}

Engine<>::Policy EngineFlags::policy() const { return make_policy<Engine<>::Policy>(tier_); }

Engine<>::Backend EngineFlags::backend() const { return make_backend<Engine<>::Backend>(io_); }

const std::string& EngineFlags::model_path() const {
  if (const auto& draft = options.speculation.draft_model; !draft.empty()) static_cast<void>(util::InputFile{draft});
  return model.path();
}

Engine<> EngineFlags::load(const std::function<void(const Planned&)>& check) const try {
  Options checking = options;
  checking.on_plan = [&](const Planned& planned) {
    check(planned);
    print_placement(std::cerr, planned.placement);
  };
  const std::string& path = model_path();
  const InterruptedLoadNote note;
  Engine<> engine{path, checking, policy(), backend()};
  std::cerr << "reads   " << engine.describe_io() << "\n\n";
  return engine;
} catch (const BudgetError& error) {
  throw with_cache_advice(error, options);
}

}  // namespace ntx::tool
