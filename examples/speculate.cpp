// Gets several tokens from each pass: a small model guesses them, or without one the text so far does.
#include <iostream>
#include <ntx/ntx.hpp>

int main(int argc, char** argv) {
  if (argc < 3 || argc > 4) {
    std::cerr << "usage: " << argv[0] << " MODEL.gguf PROMPT [DRAFT.gguf]\n";
    return 2;
  }
  try {
    // Without a depth and a size, the engine guesses as much as pays on this machine.
    const ntx::Speculation speculation{
        .draft_model = argc > 3 ? argv[3] : "", .lookup = argc == 3, .depth = 4, .nodes = 4};
    ntx::Engine<> engine{argv[1], {.context = 1024, .speculation = speculation}};
    const ntx::Generation result = engine.generate(argv[2], {.max_tokens = 32, .sampling = {.temperature = 0}});
    std::cout << result.text << '\n';
    std::cerr << result.tokens.size() << " tokens in " << result.decode_passes << " passes; " << result.accepted
              << " of " << result.drafted << " guesses were right\n";
  } catch (const ntx::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
