// The architectures that ntx knows, by how each departs from the others.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "ntx/core/error.hpp"
#include "ntx/device/routing.hpp"

namespace ntx::detail {

struct Architecture {
  enum class Ffn { dense, experts, either };

  std::string_view name;  ///< GGUF's.
  RopePairing pairing;
  Ffn ffn;
  bool qkv_biases = false;  ///< Its models have them. A file may add a bias to any dense matrix of a layer.
  bool head_norms = false;
};

/// Mistral and Mixtral are `llama`.
inline constexpr auto architectures = std::to_array<Architecture>({
    {.name = "llama", .pairing = RopePairing::adjacent, .ffn = Architecture::Ffn::either},
    {.name = "mistral3", .pairing = RopePairing::adjacent, .ffn = Architecture::Ffn::either},
    {.name = "qwen2", .pairing = RopePairing::halves, .ffn = Architecture::Ffn::dense, .qkv_biases = true},
    {.name = "qwen3", .pairing = RopePairing::halves, .ffn = Architecture::Ffn::dense, .head_norms = true},
    {.name = "qwen3moe", .pairing = RopePairing::halves, .ffn = Architecture::Ffn::experts, .head_norms = true},
});

/// Null if there is none of that name.
inline const Architecture* find_architecture(std::string_view name) {
  const auto* found = std::ranges::find(architectures, name, &Architecture::name);
  return found == architectures.end() ? nullptr : found;
}

inline std::string architecture_names() {
  std::string list;
  for (const Architecture& architecture : architectures) list += concat(list.empty() ? "" : ", ", architecture.name);
  return list;
}

}  // namespace ntx::detail
