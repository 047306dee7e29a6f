// The flags that name a model.
#pragma once

#include <string>

#include "common/tool.hpp"

namespace ntx::tool {

/// Adds -m and -hf, of which one is needed. Once `app` has parsed its arguments, `model` is the file's path. The
/// download is `app`'s final callback; checks that should come before it go into its `parse_complete_callback`.
void add_model_flags(CLI::App& app, std::string& model, const std::string& help);

}  // namespace ntx::tool
