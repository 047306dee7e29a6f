#include "hub/conversion.hpp"

#include <functional>
#include <numeric>

#include "common/convert_types.hpp"
#include "common/progress_bar.hpp"

namespace ntx::tool::hub {

std::vector<std::string> conversion_types() {
  std::vector<std::string> names;
  names.reserve(convert_types.size());
  for (const auto& [name, type] : convert_types) names.push_back(name);
  return names;
}

std::uint64_t check_config(const std::filesystem::path& folder, const std::string& type) {
  std::uint64_t values = 0;
  for (const auto& tensor :
       detail::tensor_roles(detail::read_hf_shape(detail::JsonValue::load(folder / "config.json")))) {
    values += std::reduce(tensor.shape.begin(), tensor.shape.end(), std::uint64_t{1}, std::multiplies{});
  }
  return convert_types.at(type).matrices.bytes(values);
}

void check_tokenizer(const std::filesystem::path& folder) {
  const auto config = detail::JsonValue::load(folder / "config.json");
  gguf::Metadata unused;
  detail::HfTokenizer{folder, config, detail::read_hf_shape(config).vocabulary}.add_to(unused);
}

void convert_folder(const std::filesystem::path& folder, const std::string& type, const std::filesystem::path& output) {
  convert_types.at(type).convert(folder, output, {.progress = ProgressBar{"converting"}});
}

}  // namespace ntx::tool::hub
