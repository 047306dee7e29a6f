// Runs a Q8_0 model with a tier policy and a backend of one's own.
#include <iostream>
#include <ntx/ntx.hpp>

#include "async_reads.hpp"
#include "first_layers.hpp"

using Engine = ntx::Engine<ntx::quant::Q8_0, FirstLayers, AsyncReads>;

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: " << argv[0] << " MODEL.gguf PROMPT\n";
    return 2;
  }
  try {
    Engine engine{argv[1], {.context = 256}, FirstLayers{.count = 20}};
    std::cout << engine.generate(argv[2], {.max_tokens = 8, .sampling = {.temperature = 0}}).text << '\n';
    std::cerr << engine.placement().pass_bytes.disk << " bytes a pass from disk; " << engine.describe_io() << '\n';
  } catch (const ntx::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
