// ntx-synth: writes a GGUF file with a real model's shapes and types, and random weights.
#include "ntx/convert/synth.hpp"

#include <optional>
#include <string>

#include "common/progress_bar.hpp"
#include "common/tool.hpp"
#include "common/written_model.hpp"
#include "ntx/convert/named_shapes.hpp"
#include "ntx/core/host_limits.hpp"
#include "ntx/core/stopwatch.hpp"

namespace ntx_synth {
namespace {

using ntx::convert::Shape;

/// The flags that change a named shape.
class ShapeChanges {
 public:
  explicit ShapeChanges(CLI::App& app) {
    const std::string group = "Changes to the shape";
    app.add_option("--architecture", architecture_, "One of " + ntx::convert::architecture_names())->group(group);
    for (Size& size : sizes_) app.add_option(size.flag, size.value, size.help)->group(group);
    app.add_option("--head-size", head_size_, "Values in a head (default: the shape's own, or width / heads)")
        ->group(group);
    app.add_option("--ngram-rows", ngram_rows_, "Rows for each head of an n-gram table")->group(group);
    CLI::Option* const skewed =
        app.add_flag("--skewed-routers", skewed_, "Let routers favour some experts")->group(group);
    app.add_flag("--even-routers", even_, "Let them choose evenly")->group(group)->excludes(skewed);
    app.add_flag("--mtp", mtp_, "Add a block for multi-token prediction")->group(group);
    app.add_flag("--tied", tied_, "Use the embedding table as the output matrix")->group(group);
    app.add_flag("--biases", biases_, "Add biases to the attention's and a dense FFN's matrices")->group(group);
    app.add_flag("--tensor-per-expert", tensor_per_expert_, "Lay experts out as early Mixtral files do")->group(group);
  }

  Shape applied_to(Shape shape) const {
    for (const Size& size : sizes_) shape.*size.field = size.value.value_or(shape.*size.field);
    if (architecture_) shape.architecture = *architecture_;
    if (head_size_) shape.head_size = head_size_;
    shape.ngrams.rows_per_head = ngram_rows_.value_or(shape.ngrams.rows_per_head);
    shape.skewed_routers = (shape.skewed_routers || skewed_) && !even_;
    shape.mtp = mtp_;
    shape.tied |= tied_;
    shape.attention_biases = biases_;
    shape.ffn_biases = biases_ && shape.experts == 0;
    shape.tensor_per_expert = tensor_per_expert_;
    return shape;
  }

 private:
  struct Size {
    const char* flag;
    const char* help;
    std::uint32_t Shape::* field;
    std::optional<std::uint32_t> value;
  };

  std::array<Size, 10> sizes_{{{"--layers", "Layers", &Shape::layers},
                               {"--width", "Values in the residual stream", &Shape::width},
                               {"--ffn", "Values in the feed-forward layer, or in one expert", &Shape::ffn},
                               {"--heads", "Query heads", &Shape::heads},
                               {"--kv-heads", "Key and value heads", &Shape::kv_heads},
                               {"--vocab", "Tokens in the vocabulary", &Shape::vocabulary},
                               {"--context", "The model's own context length", &Shape::context},
                               {"--window", "Tokens that a windowed layer sees", &Shape::attention_window},
                               {"--experts", "Experts in a layer", &Shape::experts},
                               {"--experts-used", "Experts that a token uses in a layer", &Shape::experts_used}}};
  std::optional<std::string> architecture_;
  std::optional<std::uint32_t> head_size_;
  std::optional<std::uint32_t> ngram_rows_;
  bool skewed_ = false;
  bool even_ = false;
  bool mtp_ = false;
  bool tied_ = false;
  bool biases_ = false;
  bool tensor_per_expert_ = false;
};

/// Only a model's first shard has its name, so a later one is known by belonging to that.
bool is_synthetic(const std::filesystem::path& path, const std::optional<ntx::gguf::Metadata>& first) try {
  const std::optional<ntx::gguf::Metadata> own = ntx::tool::metadata_of(path);
  if (!own) return false;
  if (const auto name = own->find<std::string>("general.name")) return name->ends_with(" (random weights)");
  const auto tensors = own->find<std::uint64_t>("split.tensors.count");
  return first && tensors && tensors == first->find<std::uint64_t>("split.tensors.count") &&
         first->get<std::string>("general.name").ends_with(" (random weights)");
} catch (const ntx::FormatError&) {
  return false;
}

void refuse_other_files(const std::filesystem::path& output, std::uint32_t shards, bool force) {
  using namespace ntx;
  if (shards > gguf::limits::shards) return;  // Nothing will be written.
  const std::filesystem::path stem = output.extension() == ".gguf" ? output.parent_path() / output.stem() : output;
  const auto path_of = [&](std::uint32_t shard) {
    return shards == 1 ? output : gguf::ShardName{stem.string(), 0, shards}.path_of(shard);
  };
  const std::optional<gguf::Metadata> first = shards > 1 ? tool::metadata_of(path_of(0)) : std::nullopt;
  for (std::uint32_t shard = 0; shard < shards; ++shard) {
    const std::filesystem::path path = path_of(shard);
    tool::spare_hub_cache(path);
    if (!force && tool::holds_data(path) && !is_synthetic(path, first))
      throw tool::refusal_to_replace(path, "ntx-synth did not make it");
  }
}

}  // namespace

int main(int argc, char** argv) {
  using namespace ntx;
  CLI::App app{"Writes a GGUF file with a real model's shapes and types and random weights, to try a machine with.",
               "ntx-synth"};
  std::string shape_name;
  std::string output;
  std::optional<std::string> type;
  bool json = false;
  bool force = false;
  convert::SynthOptions options{.threads = util::usable_cpus(), .progress = tool::ProgressBar{"writing"}};
  app.add_option("shape,--shape", shape_name, "One of " + convert::shape_names())->required();
  app.add_option("-o,--output", output, "The file to write")->required();
  app.add_option("--type", type, "One of " + convert::type_names() + " (default: that of the model's popular file)");
  app.add_option("-s,--seed", options.seed, "Chooses the weights")->capture_default_str();
  app.add_option("-t,--threads", options.threads, "Threads (default: all cores)")->check(CLI::Range(1, 1024));
  app.add_option("--shards", options.shards, "Split into this many files, NAME-00001-of-0000N.gguf and so on");
  app.add_flag("--force", force, "Replace files that ntx-synth did not make");
  app.add_flag("--json", json, "Print the files, sizes and tensor types as JSON");
  ShapeChanges changes{app};

  return tool::run(app, argc, argv, [&] {
    const convert::NamedShape& named = convert::find_shape(shape_name);
    options.name = named.name;
    options.type = type.value_or(std::string{named.type});
    options.shape = changes.applied_to(named.shape);
    refuse_other_files(output, options.shards, force);
    const util::Stopwatch clock;
    const gguf::Header written = convert::synthesize(output, options);
    (json ? tool::print_json : tool::print_summary)(tool::summarise(written, clock.seconds()));
  });
}

}  // namespace ntx_synth
