// ntx-convert: makes a GGUF file of a publisher's safetensors folder.
#include <string>

#include "common/convert_types.hpp"
#include "common/progress_bar.hpp"
#include "common/tool.hpp"
#include "common/written_model.hpp"
#include "ntx/core/stopwatch.hpp"

namespace ntx_convert {
namespace {

/// A conversion is named after its folder.
bool is_conversion_of(const std::filesystem::path& folder, const std::filesystem::path& path) try {
  const std::optional<ntx::gguf::Metadata> metadata = ntx::tool::metadata_of(path);
  return metadata &&
         metadata->find<std::string>("general.name") == std::filesystem::weakly_canonical(folder).filename().string();
} catch (const ntx::FormatError&) {
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace ntx;
  CLI::App app{
      "Converts a Llama, Mistral, Mixtral, Qwen, Granite, SmolLM3, gpt-oss or Gemma 4 model from a safetensors folder "
      "to a GGUF file.",
      "ntx-convert"};
  std::string folder;
  std::string output;
  std::string type = "F16";
  bool json = false;
  bool force = false;
  convert::ConvertOptions options{.progress = tool::ProgressBar{"converting"}};
  app.add_option("folder", folder, "Holds config.json, tokenizer.json and the safetensors files")->required();
  app.add_option("-o,--output", output, "The file to write")->required();
  app.add_option("--type", type, "The format of the matrices")
      ->transform(CLI::IsMember(tool::convert_types, CLI::ignore_case))
      ->capture_default_str();
  app.add_option("-t,--threads", options.threads, "Threads (default: all cores)")->check(CLI::Range(1, 1024));
  app.add_flag("--force", force, "Replace an output that is no earlier conversion of this folder");
  app.add_flag("--json", json, "Print the file, its size and its tensor types as JSON");

  return tool::run(app, argc, argv, [&] {
    tool::spare_hub_cache(output);
    if (!force && tool::holds_data(output) && !is_conversion_of(folder, output))
      throw tool::refusal_to_replace(output, "is no earlier conversion of this folder");
    const util::Stopwatch clock;
    const gguf::Header written = tool::convert_types.at(type).convert(folder, output, options);
    (json ? tool::print_json : tool::print_summary)(tool::summarise(written, clock.seconds()));
  });
}

}  // namespace ntx_convert
