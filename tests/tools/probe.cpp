// Shows the Python tests what no tool prints. All input and output is raw binary.
//
//   probe decode FORMAT         blocks to floats
//   probe encode FORMAT         floats to blocks
//   probe logits MODEL DEVICE ROWS RAM
//                               32-bit token ids to each one's logits, in passes of ROWS. A RAM of 0 is no budget
//   probe drafts MODEL DEVICE ROWS [MTP_FILE]
//                               likewise to the MTP block's 32 best scores for the two tokens after each pass
//   probe shortlists MODEL      final hidden states to the tokens that an MTP draft would score for each
#include <cstring>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "ntx/engine.hpp"
#include "ntx/engine/setup.hpp"
#include "ntx/io/read_range.hpp"
#include "ntx/model/model.hpp"
#include "ntx/model/shortlist.hpp"
#include "ntx/quant/f8_e4m3.hpp"
#include "ntx/quant/sets.hpp"

namespace {

using namespace ntx;

template <class T>
std::vector<T> read_input() {
  const std::string bytes{std::istreambuf_iterator<char>{std::cin}, {}};
  std::vector<T> items(bytes.size() / sizeof(T));
  std::memcpy(items.data(), bytes.data(), items.size() * sizeof(T));
  return items;
}

template <class T>
void write_output(const std::vector<T>& items) {
  std::cout.write(reinterpret_cast<const char*>(items.data()), static_cast<std::streamsize>(items.size() * sizeof(T)));
}

template <quant::Format F>
void decode() {
  const auto blocks = read_input<typename F::Block>();
  std::vector<float> values(blocks.size() * F::block_values);
  quant::decode_row<F>(reinterpret_cast<const std::byte*>(blocks.data()), values);
  write_output(values);
}

template <quant::Format F>
void encode() {
  if constexpr (quant::Encodable<F>) {
    const auto values = read_input<float>();
    std::vector<std::byte> blocks(quant::layout_of<F>.bytes(values.size()));
    quant::encode_row<F>(values, blocks.data());
    write_output(blocks);
  } else {
    throw UsageError{"the format has no encode"};
  }
}

void logits(const std::string& model, const std::string& device, std::size_t batch, std::uint64_t ram) {
  std::vector<Row> rows;
  for (const Token token : read_input<Token>()) rows.push_back({token, static_cast<std::uint32_t>(rows.size())});
  Options options;
  options.device = device == "cuda" ? DeviceChoice::cuda : DeviceChoice::cpu;
  options.context = static_cast<std::uint32_t>(rows.size());
  if (ram > 0) options.ram = ram;
  Engine<> engine{model, options};
  for (std::size_t done = 0; done < rows.size(); done += batch)
    write_output(engine.forward(std::span{rows}.subspan(done, std::min(batch, rows.size() - done))));
}

void drafts(const std::string& model, const std::string& device, std::size_t batch, const std::string& block) {
  const std::vector<Token> tokens = read_input<Token>();
  Options options{.device = device == "cuda" ? DeviceChoice::cuda : DeviceChoice::cpu,
                  .speculation = {.draft_model = block, .mtp = true}};
  Engine<> engine{model, options};
  const std::uint32_t vocabulary = engine.placement().model.vocabulary;
  for (std::uint32_t done = batch; done + 2 <= tokens.size(); done += batch) {
    engine.feed(std::span{tokens}.subspan(done - batch, batch));
    const Row first{tokens[done], done};
    const Row second{tokens[done + 1], done + 1, 0, 0};
    engine.model().start_draft({&first, 1}, 32, vocabulary, detail::Branches::dropped);
    write_output(engine.model().finish_draft());
    engine.model().start_draft({&second, 1}, 32, vocabulary, detail::Branches::kept);
    write_output(engine.model().finish_draft());
    engine.truncate(0, done);
  }
}

void shortlists(const std::string& path) {
  std::vector<float> states = read_input<float>();
  const detail::Setup setup{path, detail::Policies::owning<quant::All>(tier::Auto{}, io::Auto{})};
  const detail::Description& model = setup.file.description;
  const std::optional layout = detail::ShortlistLayout::of(model);
  if (!layout) throw UsageError{"the model gets no shortlist"};
  const gguf::TensorInfo& tensor = model.matrices[model.output.matrix].tensor;
  std::vector<std::byte> matrix(tensor.bytes());
  io::read_range(*setup.file.backend, tensor.file, tensor.offset, matrix);
  const auto cpu = detail::make_cpu_device(1);
  const std::uint32_t width = model.shape.width;
  const detail::DeviceMemory operand = cpu->allocate(cpu->info().operand_bytes(1, width));
  std::vector<float> results(model.shape.vocabulary);
  detail::Shortlist shortlist{*layout, model, matrix.data(), results, *cpu};
  for (std::size_t first = 0; first < states.size(); first += width) {
    const auto recipe = detail::Recipe::of(detail::Normalization{{&states[first], 1, width, width}});
    shortlist.score({operand.get(), 1, width, recipe}, model.shape.vocabulary, {results.data(), 1, shortlist.size()},
                    0);
    write_output(std::vector(shortlist.tokens(), shortlist.tokens() + shortlist.size()));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) == "logits") {
    logits(words.at(1), words.at(2), std::stoull(words.at(3)), std::stoull(words.at(4)));
  } else if (words[0] == "drafts") {
    drafts(words.at(1), words.at(2), std::stoull(words.at(3)), words.size() > 4 ? words[4] : "");
  } else if (words[0] == "shortlists") {
    shortlists(words.at(1));
  } else {
    quant::Formats<quant::All, quant::F8_E4M3>::for_each([&]<quant::Format F>(F) {
      if (F::name == words.at(1)) words[0] == "decode" ? decode<F>() : encode<F>();
    });
  }
  return std::cout.flush() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "probe: " << error.what() << '\n';
  return 1;
}
