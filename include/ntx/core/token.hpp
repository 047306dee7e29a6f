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

/// Consecutive tokens of a vocabulary.
struct TokenRange {
  std::uint32_t first = 0;
  std::uint32_t end = 0;

  bool operator==(const TokenRange&) const = default;
};

}  // namespace ntx
