#include "common/shape_header.hpp"

#include <utility>

#include "ntx/convert/named_shapes.hpp"
#include "ntx/convert/synth_header.hpp"

namespace ntx::tool {

std::string shape_names() { return convert::shape_names(); }
std::string type_names() { return convert::type_names(); }

HeaderFile header_of_shape(const std::string& shape, const std::optional<std::string>& type) {
  const convert::NamedShape& named = convert::find_shape(shape);
  convert::SynthOptions options{.shape = named.shape, .type = type.value_or(std::string{named.type})};
  options.name = util::concat(named.name, ' ', options.type);
  auto [bytes, size] = convert::synth_header(options);
  return {options.name, size, std::move(bytes)};
}

}  // namespace ntx::tool
