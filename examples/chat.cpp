// Answers each line of its input, and remembers the conversation.
#include <iostream>
#include <ntx/conversation.hpp>
#include <ntx/ntx.hpp>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: " << argv[0] << " MODEL.gguf\n";
    return 2;
  }
  try {
    ntx::Engine<> engine{argv[1]};
    ntx::Conversation conversation{ntx::ChatTemplate{engine.tokenizer()}, "You answer in one sentence."};
    for (std::string line; std::getline(std::cin, line);) {
      conversation.say(engine, line, {.max_tokens = 64, .sampling = {.temperature = 0}},
                       [](std::string_view text) { std::cout << text << std::flush; });
      std::cout << '\n';
    }
  } catch (const ntx::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
