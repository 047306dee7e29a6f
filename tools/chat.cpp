// ntx-chat: a conversation in the terminal.
#include <unistd.h>

#include <array>
#include <iostream>
#include <optional>
#include <utility>
#include <vector>

#include "chat/command.hpp"
#include "chat/input.hpp"
#include "chat/saved_chat.hpp"
#include "common/chat_flags.hpp"
#include "common/interrupt.hpp"
#include "common/options.hpp"
#include "common/progress_bar.hpp"
#include "common/report.hpp"
#include "common/sampling_flags.hpp"
#include "common/text_io.hpp"
#include "ntx/conversation.hpp"
#include "ntx/decode/prompt.hpp"
#include "ntx/text/tokenizer.hpp"

namespace ntx_chat {
namespace {

using namespace ntx;

constexpr std::string_view help =
    "/save FILE keeps the conversation, /load FILE brings it back, and /clear starts again.\n"
    "Ctrl-C stops an answer, and /bye or Ctrl-D leaves. A line that ends in \\ goes on.\n";

class Chat {
 public:
  Chat(const tool::EngineFlags& flags, Engine<>& engine, Conversation conversation, const tool::SamplingFlags& sampling)
      : flags_{flags}, sampling_{sampling}, engine_{engine}, conversation_{std::move(conversation)} {
    options_.cancelled = tool::Interrupt::raised;
    options_.on_reasoning = [this](std::string_view text) { show_reasoning(text); };
  }

  void run(tool::OpenEditor open_editor) {
    try {
      converse(open_editor);
    } catch (const Error&) {
      if (!turns_.empty()) report();  // Or the answers so far would be lost.
      throw;
    }
    report();
  }

 private:
  void converse(tool::OpenEditor open_editor) {
    // With no one at the keys, Ctrl-C ends the program as usual.
    std::optional<tool::Interrupt> interrupt;
    if (interactive_) {
      interrupt.emplace(SIGINT);
      std::cerr << help << '\n';
    }
    const tool::LineReader read_line = tool::open_input(open_editor);
    while (const std::optional<std::string> message = tool::read_message(read_line)) {
      try {
        if (!take(*message)) break;
      } catch (const Error& error) {
        end_prefill();
        end_reasoning();
        if (!interactive_ || !std::cout) throw;
        note(util::concat(error.what(), "; the conversation is as it was"));
      }
    }
  }

  /// Returns whether the chat goes on.
  bool take(const std::string& message) {
    if (const std::optional<tool::Command> command = tool::Command::of(message)) return obey(*command);
    if (message.find_first_not_of(" \t\n") != std::string::npos) {
      answer(message);
    } else if (tool::Interrupt::raised()) {
      std::cerr << help;
    }
    return true;
  }

  bool obey(const tool::Command& command) {
    const std::string& name = command.name;
    if (name == "/bye" || name == "/exit" || name == "/quit") {
      command.expect_no_argument();
      return false;
    }
    if (name == "/save") {
      save(command.file());
    } else if (name == "/load") {
      load(command.file());
    } else if (name == "/clear") {
      command.expect_no_argument();
      clear();
    } else if (name == "/help" || name == "/?") {
      std::cerr << help;
    } else {
      throw UsageError{name + " is not a command; /help lists them, and a space before it makes it a message"};
    }
    return true;
  }

  void clear() {
    conversation_.clear();
    transcript_.resize(conversation_.messages().size());
    options_.sampling.seed = sampling_.seeded().sampling.seed;
    note("the conversation starts again");
  }

  std::string count_turns() const {
    const std::size_t turns = transcript_.size() / 2;
    return util::concat(turns, turns == 1 ? " turn" : " turns");
  }

  void save(const std::filesystem::path& path) const {
    // Someone who meant /load would lose the chat in that file.
    if (transcript_.size() < 2) throw UsageError{"there is nothing to save yet"};
    tool::save_chat(path, transcript_);
    note(util::concat("saved ", count_turns(), " to ", path.string()));
  }

  void load(const std::filesystem::path& path) {
    std::vector<Message> messages = tool::load_chat(path);
    // As in Conversation::say(), since another model may have written them.
    for (Message& message : messages) {
      if (message.role == "assistant" && !message.reasoning_content && !engine_.tokenizer().reasoning_markers().empty())
        message.reasoning_content.emplace();
    }
    try {
      conversation_.restore(messages);
    } catch (const UsageError& error) {
      throw FormatError{util::concat(path.string(), ": ", error.what())};
    }
    transcript_ = std::move(messages);
    note(util::concat("loaded ", count_turns(), " from ", path.string()));
    if (interactive_ && transcript_.size() >= 2)
      std::cerr << "\n[you] " << transcript_[transcript_.size() - 2].content << '\n'
                << transcript_.back().content << "\n\n";
  }

  void report() const {
    if (flags_.json) tool::print_json({{"turns", turns_}});
  }

  void note(std::string_view text) const { flags_.options.on_note(text); }

  void end_prefill() {
    if (prefill_) (*prefill_)(1, 1);
    prefill_.reset();
  }

  void show(std::string_view text) {
    end_prefill();
    end_reasoning();
    if (!flags_.json) tool::print_now(text);
  }

  /// On stderr, so that a pipe gets the answers alone.
  void show_reasoning(std::string_view text) {
    end_prefill();
    if (!flags_.json) std::cerr << (std::exchange(is_reasoning_, true) ? "" : "[reasoning]\n") << text << std::flush;
  }

  void end_reasoning() {
    if (std::exchange(is_reasoning_, false)) std::cerr << "\n[end of reasoning]\n\n";
  }

  void answer(const std::string& message) {
    prefill_.emplace("prefill", "tokens");
    const auto show_prefill = [&](std::size_t done, std::size_t total) {
      if (prefill_) (*prefill_)(done, total);
    };
    const auto [result, dropped] =
        conversation_.say(engine_, message, options_, [&](std::string_view text) { show(text); }, show_prefill);
    show("\n");
    if (result.finish == Finish::cancelled && result.text.empty())
      return note("stopped before any answer, so the message was dropped");
    for (const Message& said : conversation_.messages().last(2)) transcript_.push_back(said);
    if (dropped > 0) {
      note(util::concat("the context was full, so the oldest ",
                        dropped == 1 ? "turn was" : util::concat(dropped, " turns were"),
                        " dropped; -c sets its size"));
    }
    if (result.finish == Finish::context_full)
      note("the answer was cut short, since the context is full; -c sets its size");
    if (interactive_) {
      std::cerr << (result.finish == Finish::cancelled ? "[stopped; " : "[") << result.tokens.size() << " tokens at "
                << tool::format_number(tool::rate(tool::decoded_tokens(result), result.decode_seconds)) << " tok/s; "
                << engine_.length(0) << " of " << engine_.context() << " in context]\n\n";
    }
    if (!flags_.json) return;
    turns_.push_back({{"user", message},
                      {"text", result.text},
                      {"finish", to_string(result.finish)},
                      {"prompt_tokens", result.prompt_tokens},
                      {"reused_tokens", result.reused_tokens},
                      {"tokens", result.tokens.size()},
                      {"dropped_turns", dropped},
                      {"seed", options_.sampling.seed}});
    if (!result.reasoning.empty()) turns_.back()["reasoning_content"] = result.reasoning;
  }

  const tool::EngineFlags& flags_;
  const tool::SamplingFlags& sampling_;
  Engine<>& engine_;
  Conversation conversation_;
  // Unlike the conversation, it keeps the turns that the context has no room for.
  std::vector<Message> transcript_{conversation_.messages().begin(), conversation_.messages().end()};
  std::optional<tool::ProgressBar> prefill_;  // Until there is output, which it would erase.
  GenerateOptions options_ = sampling_.seeded();
  bool interactive_ = ::isatty(STDIN_FILENO) == 1;
  bool is_reasoning_ = false;
  tool::Json turns_ = tool::Json::array();
};

/// As the same text typed would be, whichever system saved it.
std::string read_system_prompt(const std::string& file) { return util::with_unix_line_breaks(tool::read_prompt(file)); }

Conversation start_conversation(const tool::ChatFlags& flags, const std::string& system, const ChatOptions& options,
                                const Planned& planned) {
  const ChatTemplate chat = flags.load(planned.tokenizer());
  if (!system.empty()) {
    const std::uint32_t context = planned.placement.context;
    check_prompt_bytes(planned.tokenizer(), system.size(), context);
    const std::size_t tokens = chat.encode(std::array{Message{"system", system}, Message{"user", "?"}}, options).size();
    if (tokens > context) {
      throw Error{util::concat("the system prompt and the shortest message have ", tokens,
                               " tokens, but the context holds ", context, "; -c sets its size")};
    }
  }
  return Conversation{chat, system, options};
}

}  // namespace

int main(int argc, char** argv, tool::OpenEditor open_editor) {
  CLI::App app{"Holds a conversation. Each line of the input is a message.", "ntx-chat"};
  tool::EngineFlags flags{app};
  flags.add_speculation(app);
  tool::ChatFlags chat_flags{app};
  tool::SamplingFlags sampling{app};
  std::string system;
  std::string system_file;
  auto* const system_flag =
      app.add_option("--system,--system-prompt", system, "The system prompt (default: the template's)");
  app.add_option("--system-file", system_file, "Read it from a file")->type_name("FILE")->excludes(system_flag);

  return tool::run(app, argc, argv, [&] {
    sampling.check();
    if (!system_file.empty()) system = read_system_prompt(system_file);
    std::optional<Conversation> conversation;
    Engine<> engine = flags.load([&](const Planned& planned) {
      conversation = start_conversation(chat_flags, system, chat_flags.options(), planned);
    });
    sampling.adopt(engine.sampling());
    Chat{flags, engine, std::move(conversation.value()), sampling}.run(open_editor);
  });
}

}  // namespace ntx_chat
