// Continues several prompts at once, so that they share each pass over the weights.
#include <iostream>
#include <ntx/ntx.hpp>
#include <vector>

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: " << argv[0] << " MODEL.gguf PROMPT...\n";
    return 2;
  }
  try {
    ntx::Engine<> engine{argv[1]};
    const std::vector<std::string> prompts{argv + 2, argv + argc};
    std::vector<ntx::BatchRequest> requests;
    requests.reserve(prompts.size());
    for (const std::string& prompt : prompts)
      requests.push_back({engine.tokenizer().encode(prompt), {.max_tokens = 16, .sampling = {.temperature = 0}}});

    bool failed = false;
    const ntx::BatchProgress total = engine.generate_batch(requests, [&](std::span<const ntx::BatchResult> results) {
      for (const auto& [index, generation, error] : results) {
        if (error.empty()) {
          std::cout << '[' << index << "] " << prompts[index] << generation.text << '\n';
        } else {
          std::cerr << '[' << index << "] " << error << '\n';
          failed = true;
        }
      }
    });
    std::cerr << total.new_tokens << " tokens in " << total.passes << " passes\n";
    return failed ? 1 : 0;
  } catch (const ntx::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
