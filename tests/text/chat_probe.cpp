// Renders chat templates for the Python tests: chat-probe VOCABULARY.gguf, with one JSON request a line on stdin.
#include <iostream>

#include "ntx/gguf/reader.hpp"
#include "ntx/io/pread.hpp"
#include "ntx/text/chat_template.hpp"

namespace {

using namespace ntx;
using Json = nlohmann::ordered_json;

Json answer(const Tokenizer& tokenizer, const Json& request) {
  std::vector<Message> messages;
  for (const Json& message : request["messages"]) messages.push_back({message["role"], message["content"]});
  const ChatOptions options{request["add_generation_prompt"], request["variables"],
                            std::chrono::system_clock::from_time_t(request["now"])};
  try {
    const Json& source = request["template"];
    const ChatTemplate chat =
        source.is_null() ? ChatTemplate{tokenizer} : ChatTemplate{tokenizer, source.get<std::string>()};
    const std::string text = chat.render(messages, options);
    return {{"text", text}, {"tokens", chat.encode(messages, options)}, {"text_tokens", tokenizer.encode(text)}};
  } catch (const UsageError& error) {
    return {{"raised", error.what()}};
  } catch (const FormatError& error) {
    return {{"fault", error.what()}};
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  io::Pread backend{io::PageCache::use};
  const Tokenizer tokenizer{gguf::read_header(backend, argv[1]).metadata};
  for (std::string line; std::getline(std::cin, line);) std::cout << answer(tokenizer, Json::parse(line)) << '\n';
}
