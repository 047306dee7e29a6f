#pragma once

#include <cstdint>

namespace ntx {

/// An index into a model's vocabulary.
using Token = std::int32_t;

}  // namespace ntx
