// ntx-serve: a model behind OpenAI's API.
#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <memory>

#include "common/chat_flags.hpp"
#include "common/interrupt.hpp"
#include "common/options.hpp"
#include "common/sampling_flags.hpp"
#include "common/size_flag.hpp"
#include "serve/listener.hpp"
#include "serve/routes.hpp"

namespace {

using namespace ntx;

struct ServerFlags {
  ServerFlags(CLI::App& app, Options& options) {
    const auto not_empty = [](const std::string& text) { return text.empty() ? "it is empty" : ""; };
    app.add_option("--host", host, "The address to listen on; 0.0.0.0 lets other machines in")
        ->capture_default_str()
        ->check(not_empty);
    app.add_option("--port", port, "0 takes a free one")
        ->transform(tool::at_least(0))
        ->check(CLI::Range(0, 65535))
        ->capture_default_str();
    app.add_option_function<std::string>(
        "--api-key", [this](const std::string& key) { api_key = key; },
        "Clients must send this key (default: that in NTX_API_KEY, or none)");
    app.add_option("--alias", alias, "The model's name, which requests must then give (default: any name will do)");
    app.add_option("--parallel", options.logit_rows = 16, "The most requests in one pass")
        ->transform(tool::at_least(1))
        ->check(CLI::Range(1, 256))
        ->capture_default_str();
    app.add_option("--queue", queue, "How many more may wait")
        ->transform(tool::at_least(0))
        ->check(CLI::Range(0, 512))
        ->capture_default_str();
    tool::add_size(app, "--max-body", most_body_bytes, "The largest request (default: 8M)");
  }

  tool::Access access() const {
    const char* const variable = std::getenv("NTX_API_KEY");
    const std::optional<std::string> key = api_key || variable == nullptr ? api_key : variable;
    const std::string source = api_key ? "--api-key" : "NTX_API_KEY";
    // It comes of a variable that was not set, and would leave the server open.
    if (key == "") throw UsageError{source + " is empty"};
    // They would not arrive as they were sent: cpp-httplib trims headers, and decodes them like URLs.
    if (key && std::ranges::any_of(*key, [](char byte) { return byte <= ' ' || byte > '~' || byte == '%'; }))
      throw UsageError{source + " can have only printable ASCII characters, and no space or %"};
    return {key.value_or(""), most_body_bytes.value_or(mib(8))};
  }

  std::string host = "127.0.0.1";
  int port = 8080;
  std::string alias;
  std::uint32_t queue = 64;
  std::optional<std::string> api_key;
  std::optional<std::uint64_t> most_body_bytes;
};

tool::ServedModel describe_model(const Planned& planned, const tool::ChatFlags& chat, const std::string& alias) {
  tool::ServedModel model{.tokenizer = planned.tokenizer(),
                          .name = alias.empty() ? planned.placement.files.front().stem().string() : alias,
                          .only_by_name = !alias.empty(),
                          .context = planned.placement.context};
  try {
    model.chat_template = chat.load(model.tokenizer);
  } catch (const FormatError& error) {
    if (chat.given()) throw;
    model.why_no_chat = error.what();
  }
  return model;
}

/// Otherwise glibc lets each thread's heap keep as much as its largest request took.
void return_large_blocks() {
#ifdef M_TRIM_THRESHOLD
  // Only another allocator refuses these, and it needs neither.
  ::mallopt(M_MMAP_THRESHOLD, mib(2));
  ::mallopt(M_TRIM_THRESHOLD, mib(4));
#endif
}

void run(const tool::EngineFlags& flags, const tool::ChatFlags& chat, const tool::SamplingFlags& sampling,
         const ServerFlags& given) {
  constexpr std::size_t spare_threads = 16;  // To refuse requests, and to answer those that need no model.
  sampling.check();
  return_large_blocks();
  const tool::Access access = given.access();
  const std::size_t places = flags.options.logit_rows + given.queue;
  tool::Listener listener{given.host, given.port, places + spare_threads};

  std::unique_ptr<const tool::ServedModel> described;
  Engine<> engine = flags.load([&](const Planned& planned) {
    described = std::make_unique<tool::ServedModel>(describe_model(planned, chat, given.alias));
  });
  const tool::ServedModel& model = *described;
  if (!model.chat_template) flags.options.on_note("chat completions will be refused: " + model.why_no_chat);
  if (access.api_key.empty() && !given.host.starts_with("127.") && given.host != "localhost" && given.host != "::1")
    flags.options.on_note("anyone who can reach this address can use the model; --api-key asks for a key");

  detail::Scheduler scheduler = engine.scheduler(flags.options.logit_rows);
  tool::Service service{scheduler, places};
  const tool::Routes routes{listener.server, service, model, access, [&] { return sampling.seeded(); }};
  const tool::Interrupt on_interrupt{SIGINT, tool::Interrupt::Repeat::ends_program};
  const tool::Interrupt on_terminate{SIGTERM, tool::Interrupt::Repeat::ends_program};
  const tool::Listener::Running running{listener.server};
  std::cerr << "serving " << detail::printable(model.name) << " at " << listener.url << "/v1\n";
  if (flags.json) tool::print_now(tool::to_text({{"url", listener.url}, {"model", model.name}}) + '\n');
  service.run_until([&] { return tool::Interrupt::raised() || running.failed(); });
  if (running.failed()) throw IoError{"cannot accept connections any more"};
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app{"Serves a model through OpenAI's API. The sampling flags are the requests' defaults.", "ntx-serve"};
  tool::EngineFlags flags{app};
  flags.add_speculation(app);
  tool::ChatFlags chat{app};
  tool::SamplingFlags sampling{app};
  ServerFlags server{app, flags.options};
  return tool::run(app, argc, argv, [&] { run(flags, chat, sampling, server); });
}
