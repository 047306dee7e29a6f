// The flags that name a model.
#pragma once

#include <string>

#include "common/tool.hpp"

namespace ntx::tool {

/// Once `app` has parsed its arguments, `model` is the file's path.
void add_model_flags(CLI::App& app, std::string& model, const std::string& help);

}  // namespace ntx::tool
