// Encodes a publisher's model in a format of one's own, runs it, and measures its perplexity on a text.
#include <fstream>
#include <iostream>
#include <ntx/convert/convert.hpp>
#include <ntx/ntx.hpp>
#include <sstream>

#include "curved4.hpp"

// Norms stay in F32, and the output matrix, which suffers most from rounding, in F16.
using Engine =
    ntx::Engine<ntx::quant::Formats<ntx::quant::F32, ntx::quant::F16, Curved4>, ntx::tier::Adaptive, ntx::io::Pread>;

int main(int argc, char** argv) {
  const std::string_view device = argc == 5 ? argv[4] : "";
  if (device != "cpu" && device != "cuda") {
    std::cerr << "usage: " << argv[0] << " SAFETENSORS_FOLDER OUTPUT.gguf TEXT_FILE cpu|cuda\n";
    return 2;
  }
  try {
    std::ostringstream text;
    if (!(text << std::ifstream{argv[3]}.rdbuf())) throw ntx::IoError{std::string{argv[3]} + ": has no text to read"};

    ntx::convert::from_safetensors<Curved4, ntx::quant::F16>(argv[1], argv[2]);

    Engine engine{argv[2],
                  {.context = 128, .device = device == "cpu" ? ntx::DeviceChoice::cpu : ntx::DeviceChoice::cuda}};
    const std::string prompt = "The capital of France is";
    std::cout << prompt << engine.generate(prompt, {.max_tokens = 6, .sampling = {.temperature = 0}}).text << '\n';

    const std::vector<ntx::Token> tokens = engine.tokenizer().encode(text.str(), {.parse_special = false});
    constexpr std::size_t chunks = 2;
    std::cout << "perplexity " << ntx::perplexity(engine, tokens, chunks).value << '\n';
  } catch (const ntx::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
