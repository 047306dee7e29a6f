// Continues a prompt with an engine that holds only what a Q4_K_M file needs.
#include <iostream>
#include <ntx/ntx.hpp>

using Engine = ntx::Engine<ntx::quant::Q4_K_M, ntx::tier::Adaptive, ntx::io::Pread>;

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    std::cerr << "usage: " << argv[0] << " MODEL.gguf [PROMPT]\n";
    return 2;
  }
  try {
    Engine engine{argv[1], {.vram = ntx::gib(22)}};
    engine.generate(argc > 2 ? argv[2] : "The capital of France is", {.max_tokens = 32, .sampling = {.temperature = 0}},
                    [](std::string_view text) { std::cout << text << std::flush; });
    std::cout << '\n';
  } catch (const ntx::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
