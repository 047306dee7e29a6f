#include "common/options.hpp"

#include <charconv>
#include <iostream>

#include "common/model_flags.hpp"
#include "common/progress_bar.hpp"
#include "common/report.hpp"

namespace ntx::tool {

EngineFlags::EngineFlags(CLI::App& app) {
  const auto add_size = [&](const std::string& flag, std::optional<std::uint64_t>& size, const char* help) {
    const auto parse = [flag, &size](const std::string& text) {
      try {
        size = parse_size(text);
      } catch (const UsageError& error) {
        throw UsageError{flag + ": " + error.what()};
      }
    };
    app.add_option_function<std::string>(flag, parse, help)->type_name("SIZE");
  };
  const auto add_speed = [&](const std::string& flag, double& speed, const char* help) {
    const auto parse = [flag, &speed](double gigabytes) {
      if (!(gigabytes > 0 && gigabytes < 1e6))
        throw UsageError{detail::concat(flag, ": ", gigabytes, " is not a speed in GB/s")};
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

  add_model_flags(app, model, "A GGUF file, or any of its shards; with --io nvme, its map");
  add_size("--vram", options.vram, "All that ntx may take of VRAM, such as 24G (default: what is free)");
  add_size("--ram", options.ram, "All that ntx may take of RAM (default: what is available)");
  app.add_option("-c,--ctx-size", options.context, "Tokens of context (default: 4096, or the model's if smaller)")
      ->transform(at_least(0));
  app.add_option("-b,--batch-size", options.batch,
                 "The most tokens in one pass (default: 512, or more where a GPU streams weights)")
      ->transform(at_least(1));
  app.add_option_function<std::string>("--cache-type", set_cache_type,
                                       "How the KV cache holds its numbers (default: f16)")
      ->check(CLI::IsMember({"f16", "q8_0"}));
  app.add_option("-t,--threads", options.threads, "Threads for the CPU's arithmetic (default: all cores)")
      ->transform(at_least(0));
  app.add_option_function<std::string>("--device", set_device, "Where to compute")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  app.add_option("--tier", tier_, "How to place the weights")
      ->check(CLI::IsMember({"auto", "adaptive", "resident", "streaming"}));
  app.add_option("--io", io_, "How to read the files")
      ->check(CLI::IsMember({"auto", "pread", "mmap", "uring", "cufile", "nvme", "nvme-gpu"}));
  app.add_option_function<std::string>("--cpu-share", set_share,
                                       "The part of the RAM tier that the CPU multiplies beside the GPU")
      ->type_name("auto|0..1");
  add_speed("--pcie", options.speeds.link, "The link's speed, instead of the measured one");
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

  options.on_note = [&app](std::string_view note) { std::cerr << app.get_name() << ": " << note << '\n'; };
  options.on_progress = ProgressBar{"loading"};
}

void EngineFlags::add_speculation(CLI::App& app) {
  Speculation& speculation = options.speculation;
  app.add_option("--draft-model", speculation.draft_model,
                 "A small model with the same vocabulary, to guess tokens with")
      ->type_name("FILE")
      ->check([](const std::string& name) { return name.empty() ? "the file's name is empty" : ""; });
  app.add_flag("--self-spec", speculation.self, "Guess tokens with the model's own resident layers");
  app.add_flag("--lookup", speculation.lookup, "Guess tokens from the prompt and the output so far");
  app.add_option("--draft-k", speculation.depth, "The depth of the tree of guesses (default: what pays)")
      ->transform(at_least(0));
  app.add_option("--draft-nodes", speculation.nodes, "The number of guesses in it (default: what pays)")
      ->transform(at_least(0));
}

tier::Auto EngineFlags::policy() const {
  if (tier_ == "resident") return tier::Resident{};
  if (tier_ == "streaming") return tier::Streaming{};
  return {};
}

io::Auto EngineFlags::backend() const {
  if (io_ == "pread") return io::Pread{};
  if (io_ == "mmap") return io::Mmap{};
  if (io_ == "uring") return io::Uring{};
  if (io_ == "cufile") return io::CuFile{};
  if (!reads_paths()) return io::Nvme{{.gpu_driven = io_ == "nvme-gpu"}};
  return {};
}

Engine<> EngineFlags::load(const std::function<void(const Planned&)>& check) const {
  Options checking = options;
  checking.on_plan = [&](const Planned& planned) {
    check(planned);
    print_placement(std::cerr, planned.placement);
  };
  Engine<> engine{model, checking, policy(), backend()};
  std::cerr << "reads   " << engine.describe_io() << "\n\n";
  return engine;
}

}  // namespace ntx::tool
