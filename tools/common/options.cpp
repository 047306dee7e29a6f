#include "common/options.hpp"

#include <iostream>
#include <limits>

#include "common/progress_bar.hpp"
#include "common/report.hpp"

namespace ntx::tool {

CLI::Validator at_least(int least) { return CLI::Range(least, std::numeric_limits<int>::max()).description(""); }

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
  const auto set_device = [this](const std::string& name) {
    options.device = name == "cpu" ? DeviceChoice::cpu : name == "cuda" ? DeviceChoice::cuda : DeviceChoice::automatic;
  };

  app.add_option("-m,--model", model, "A GGUF file, or any of its shards")->required()->type_name("FILE");
  add_size("--vram", options.vram, "All that ntx may take of VRAM, such as 24G (default: what is free)");
  add_size("--ram", options.ram, "All that ntx may take of RAM (default: what is available)");
  app.add_option("-c,--ctx-size", options.context, "Tokens of context (default: 4096, or the model's if smaller)")
      ->check(at_least(0));
  app.add_option("-b,--batch-size", options.batch, "The most tokens in one pass")
      ->check(at_least(1))
      ->capture_default_str();
  app.add_option("-t,--threads", options.threads, "Threads for the CPU's arithmetic (default: all cores)")
      ->check(at_least(0));
  app.add_option_function<std::string>("--device", set_device, "Where to compute")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  app.add_option("--tier", tier_, "How to place the weights")
      ->check(CLI::IsMember({"auto", "adaptive", "resident", "streaming"}));
  app.add_option("--io", io_, "How to read the files")->check(CLI::IsMember({"auto", "pread", "mmap"}));
  app.add_flag("--json", json, "Print the result as one JSON value");

  options.on_note = [&app](std::string_view note) { std::cerr << app.get_name() << ": " << note << '\n'; };
  options.on_progress = ProgressBar{"loading"};
}

tier::Auto EngineFlags::policy() const {
  if (tier_ == "resident") return tier::Resident{};
  if (tier_ == "streaming") return tier::Streaming{};
  return {};
}

io::Auto EngineFlags::backend() const {
  if (io_ == "pread") return io::Pread{};
  if (io_ == "mmap") return io::Mmap{};
  return {};
}

Engine<> EngineFlags::load() const {
  Engine<> engine{model, options, policy(), backend()};
  print_placement(std::cerr, engine.placement());
  std::cerr << "reads   " << engine.describe_io() << "\n\n";
  return engine;
}

}  // namespace ntx::tool
