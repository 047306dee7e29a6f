// ntx-serve: a model behind OpenAI's and Anthropic's APIs.
#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "common/chat_flags.hpp"
#include "common/options.hpp"
#include "common/sampling_flags.hpp"
#include "common/size_flag.hpp"
#include "ntx/text/tokenizer.hpp"
#include "serve/handlers.hpp"
#include "serve/page.hpp"
#include "serve/status.hpp"

namespace ntx_serve {
namespace {

using namespace ntx;

struct ServerFlags {
  ServerFlags(CLI::App& app, tool::EngineFlags& engine) {
    const auto not_empty = [](const std::string& text) { return text.empty() ? "it is empty" : ""; };
    app.add_option("--host", host, "The address to listen on; 0.0.0.0 lets other machines in")
        ->capture_default_str()
        ->check(not_empty);
    app.add_option("--port", port, "0 takes a free one")
        ->transform(tool::at_least(0))
        ->check(CLI::Range(0, 65535))
        ->capture_default_str();
    const auto add_repeatable = [&](const char* name, std::vector<std::string>& values, const char* help) {
      return app.add_option(name, values, help)->allow_extra_args(false)->take_all();
    };
    add_repeatable("--api-key", api_keys,
                   "Clients must send this key (default: that in NTX_API_KEY, or none). Repeat it to give each client "
                   "its own key and prompt cache")
        ->type_name("KEY");
    add_repeatable("--allow-origin", origins, "Let the web pages of this origin in, such as http://localhost:3000")
        ->type_name("ORIGIN");
    add_repeatable("--allow-host", hosts, "Answer to this name too on a loopback address, as behind a proxy")
        ->type_name("NAME");
    app.add_option("--alias", alias, "The model's name, which requests must then give (default: any name will do)");
    engine.add_parallel(app, 16, 4)->check(CLI::Range(1, 256));
    tool::add_size(app, "--cache-ram", cache_ram,
                   "RAM to set aside for the prompt cache (default: half of what the model leaves, up to 8G)");
    app.add_option("--prompt-cache", cache_folder, "Keep the prompt cache in this folder too, across restarts")
        ->type_name("DIR")
        ->check(not_empty);
    tool::add_size(app, "--prompt-cache-size", cache_disk, "The most that a model takes there (default: 32G)");
    app.add_option("--queue", queue, "How many more may wait")
        ->transform(tool::at_least(0))
        ->check(CLI::Range(0, 512))
        ->capture_default_str();
    tool::add_size(app, "--max-body", most_body_bytes, "The largest request (default: 8M)");
    app.add_option("--timeout", timeout, "Seconds that a client has to send a request, or to take what it is sent")
        ->transform(tool::at_least(1))
        ->check(CLI::Range(1, 86400))
        ->capture_default_str();
  }

  tool::Access access() const {
    tool::Access access{.api_keys = checked_keys()};
    for (const std::string& origin : origins) access.origins.push_back(checked_origin(origin));
    for (const std::string& name : hosts) {
      const std::optional<std::string> plain = name == "*" ? name : tool::host_name(name);
      if (!plain) throw UsageError{"--allow-host: '" + util::printable(name) + "' is not a name such as llm.example"};
      access.hosts.push_back(*plain);
    }
    access.hosts.push_back(tool::lower_case(host));
    return access;
  }

  std::vector<std::string> checked_keys() const {
    const char* const variable = std::getenv("NTX_API_KEY");
    std::vector<std::string> keys = api_keys;
    if (keys.empty() && variable != nullptr) keys.emplace_back(variable);
    const std::string source = api_keys.empty() ? "NTX_API_KEY" : "--api-key";
    for (const std::string& key : keys) {
      // It comes of a variable that was not set, and would leave the server open.
      if (key.empty()) throw UsageError{source + " is empty"};
      // Not every client or proxy passes them on as they are.
      if (std::ranges::any_of(key, [](char byte) { return byte <= ' ' || byte > '~' || byte == '%'; }))
        throw UsageError{source + " can have only printable ASCII characters, and no space or %"};
    }
    return keys;
  }

  /// As a browser writes it.
  static std::string checked_origin(const std::string& given) {
    std::string origin = tool::lower_case(given);
    if (origin == "*" || origin == "null") return origin;
    if (origin.ends_with('/')) origin.pop_back();
    const std::size_t scheme = origin.find("://");
    if (scheme == 0 || scheme == std::string::npos || !tool::host_name(origin.substr(scheme + 3))) {
      throw UsageError{"--allow-origin: '" + util::printable(given) +
                       "' is not an origin such as http://localhost:3000"};
    }
    const bool usual_port = (origin.starts_with("http:") && origin.ends_with(":80")) ||
                            (origin.starts_with("https:") && origin.ends_with(":443"));
    return usual_port ? origin.substr(0, origin.rfind(':')) : origin;
  }

  std::string host = "127.0.0.1";
  int port = 8080;
  std::string alias;
  std::uint32_t queue = 64;
  std::uint32_t timeout = 60;
  std::vector<std::string> api_keys;
  std::vector<std::string> origins;
  std::vector<std::string> hosts;
  std::optional<std::uint64_t> most_body_bytes;
  std::optional<std::uint64_t> cache_ram;
  std::optional<std::uint64_t> cache_disk;
  std::string cache_folder;
};

api::ServedModel describe_model(const Planned& planned, const tool::ChatFlags& chat, const std::string& alias,
                                std::size_t places) {
  api::ServedModel model{.tokenizer = planned.tokenizer(),
                         .name = alias.empty() ? planned.placement.files.front().stem().string() : alias,
                         .only_by_name = !alias.empty(),
                         .context = planned.placement.context,
                         .most_choices = places,
                         .chat_defaults = chat.defaults()};
  try {
    model.chat_template = chat.load(model.tokenizer);
  } catch (const FormatError& error) {
    if (chat.given()) throw;
    model.why_no_chat = error.what();
  }
  return model;
}

/// Otherwise glibc gives threads heaps of their own, and lets each keep as much as its largest request took.
void share_one_heap() {
#ifdef M_TRIM_THRESHOLD
  // Only another allocator refuses these, and it needs none.
  ::mallopt(M_ARENA_MAX, 1);
  ::mallopt(M_MMAP_THRESHOLD, mib(2));
  ::mallopt(M_TRIM_THRESHOLD, mib(4));
#endif
}

/// The page's files need no key, since it is the page that asks for one.
void add_web_page(tool::Handlers& handlers, const tool::Status& status, tool::Service& service) {
  for (const char* path : {"/", "/page/*"})
    handlers.add({.path = path, .answer = tool::page_response, .needs_key = false});
  const auto answer = [&](const tool::http::Request&) {
    const tool::Service::Health health = service.health();
    return tool::json_response(200, tool::to_text(status.to_json(health.running, health.waiting)));
  };
  handlers.add({.path = "/status", .answer = answer});
}

void run(tool::EngineFlags& flags, const tool::ChatFlags& chat, tool::SamplingFlags& sampling,
         const ServerFlags& given) {
  sampling.check();
  share_one_heap();
  tool::Access access = given.access();
  if (std::ranges::any_of(access.api_keys, [](const std::string& key) { return key.find(',') != std::string::npos; }))
    flags.options.on_note(
        "an API key with a comma is one key, not a list as in llama.cpp; repeat --api-key for several");
  const std::size_t places = flags.options.logit_rows + given.queue;
  tool::http::Server server{given.host, given.port};
  access.on_loopback = tool::is_loopback(server.address);
  const tool::RequestMemory::Demand demand{
      .places = places,
      .parallel = flags.options.logit_rows,
      .context = flags.options.context > 0 ? flags.options.context : Options::usual_context,
      .most_body = given.most_body_bytes.value_or(mib(8))};
  flags.options.callers_ram = demand.least_bytes() + given.cache_ram.value_or(0) +
                              (given.cache_folder.empty() ? 0 : PromptCacheOptions::folder_ram);

  std::unique_ptr<const api::ServedModel> described;
  Engine<> engine = flags.load([&](const Planned& planned) {
    described = std::make_unique<api::ServedModel>(describe_model(planned, chat, given.alias, places));
  });
  sampling.adopt(engine.sampling());
  const api::ServedModel& model = *described;
  if (!model.chat_template) flags.options.on_note("chat completions will be refused: " + model.why_no_chat);
  if (access.api_keys.empty() && !access.on_loopback)
    flags.options.on_note("anyone who can reach this address can use the model; --api-key asks for a key");

  const MemoryUse& ram = engine.placement().ram;
  const std::uint64_t spare = ram.budget - std::min(ram.budget, ram.total());
  PromptCacheOptions cache{.ram = given.cache_ram.value_or(std::min(spare / 2, gib(8))),
                           .folder = given.cache_folder,
                           .on_note = flags.options.on_note};
  cache.disk = given.cache_disk.value_or(cache.disk);
  tool::RequestMemory memory{demand, spare - (given.cache_ram ? 0 : cache.ram)};
  if (memory.most_body() < demand.most_body)
    flags.options.on_note("the RAM budget leaves room for requests of up to " + format_size(memory.most_body()));

  Scheduler scheduler = engine.scheduler({.parallel = flags.options.logit_rows, .prompt_cache = cache});
  tool::Status status{engine, scheduler, model.name, flags.options.speeds};
  tool::Service service{scheduler, places, std::bind_front(&tool::Status::count_step, &status)};
  tool::Site site{server, service, model, memory, [&] { return sampling.seeded(); }};
  tool::Handlers handlers{site, access};
  add_web_page(handlers, status, service);
  const tool::http::Server::Running running{
      server, handlers, {.connections = memory.most_connections(), .timeout = std::chrono::seconds{given.timeout}}};
  std::cerr << "serving " << util::printable(model.name) << " at " << server.url << "/v1\n"
            << "chat in a browser at " << server.url << '\n';
  if (flags.json) tool::print_now(tool::to_text({{"url", server.url}, {"model", model.name}}) + '\n');
  service.run();
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app{"Serves a model through OpenAI's and Anthropic's APIs. The sampling flags are the requests' defaults.",
               "ntx-serve"};
  tool::EngineFlags flags{app};
  flags.add_speculation(app);
  tool::ChatFlags chat{app};
  tool::SamplingFlags sampling{app};
  ServerFlags server{app, flags};
  return tool::run(app, argc, argv, [&] { run(flags, chat, sampling, server); });
}

}  // namespace ntx_serve
