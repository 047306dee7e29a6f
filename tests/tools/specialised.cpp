// An engine of one format, one policy and one backend. The tests look at what it was linked with.
#include <iostream>

#include "ntx/ntx.hpp"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  using Engine = ntx::Engine<ntx::quant::Q8_0, ntx::tier::Streaming, ntx::io::Pread>;
  Engine engine{argv[1], {.context = 64, .device = ntx::DeviceChoice::cpu}};
  std::cout << engine.generate("hello", {.max_tokens = 8, .sampling = {.temperature = 0}}).text;
}
