#pragma once

#include <cstdint>

namespace ntx {

/// An index into a model's vocabulary.
using Token = std::int32_t;

struct ScoredToken {
  float logit = 0;
  Token token = 0;

  bool operator==(const ScoredToken&) const = default;
};

}  // namespace ntx
