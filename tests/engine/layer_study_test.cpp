// Measuring the layers of models whose rows do not all fit one pass. test_layer_skip.py has a trained model.
#include <fstream>

#include "harness.hpp"
#include "ntx/convert/named_shapes.hpp"
#include "ntx/gguf/reader.hpp"

using namespace ntx;
using namespace ntx::test;

namespace {

/// Zeroes all that the layer adds to the residual.
void silence(const std::filesystem::path& path, std::uint32_t layer) {
  io::Pread io;
  std::fstream file{path, std::ios::in | std::ios::out | std::ios::binary};
  for (const gguf::TensorInfo& tensor : gguf::read_header(io, path).tensors) {
    for (const char* output : {"attn_output", "ssm_out", "ffn_down"}) {
      if (tensor.name.starts_with(util::concat("blk.", layer, '.', output)))
        file.seekp(static_cast<std::streamoff>(tensor.offset)) << std::string(tensor.bytes(), '\0');
    }
  }
}

}  // namespace

TEST_CASE("cpu: the layer that does nothing is skipped, among recurrent layers and sliding windows too") {
  std::string text;
  for (int word = 0; word < 60; ++word) text += util::concat("w", word * 37, ' ');
  for (const char* name : {"tiny-qwen35", "tiny-qwen35moe", "tiny-gpt-oss"}) {
    for (const std::uint32_t layer : {1, 2}) {
      INFO(std::string{name}, ", layer ", layer);
      const auto path = model_file("Q8_0", convert::find_shape(name).shape);
      silence(path, layer);
      Options options{.context = 64, .threads = 1, .device = DeviceChoice::cpu, .speeds = given_speeds};
      Engine<> whole{path, options};
      options.skip.count = 1;
      options.calibration_text = text;
      options.remeasure = true;
      Engine<> engine{path, options};
      CHECK(engine.placement().skipped.layers == std::vector{layer});
      CHECK(same_bits(all_logits(engine, some_tokens(40), 7), all_logits(whole, some_tokens(40), 7)));
    }
  }
}
