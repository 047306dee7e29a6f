// The shapes that ntx-synth knows, for ntx-plan.
#pragma once

#include <optional>
#include <string>

#include "common/header_files.hpp"

namespace ntx::tool {

/// Lists for --help.
std::string shape_names();
std::string type_names();

/// The start of the file that ntx-synth would write, by default with the type of the model's popular file.
HeaderFile header_of_shape(const std::string& shape, const std::optional<std::string>& type);

}  // namespace ntx::tool
