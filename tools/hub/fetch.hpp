// Models from Hugging Face, or from a server with its routes.
#pragma once

#include <filesystem>
#include <string_view>

namespace ntx::tool::hub {

/// The GGUF file, or first shard, of the model that OWNER/REPO[:QUANT] names. Unless the cache has it, it is
/// downloaded, and converted if need be.
std::filesystem::path fetch(std::string_view name);

}  // namespace ntx::tool::hub
