// Checked access to the keys under an architecture's name.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ntx/gguf/metadata.hpp"

namespace ntx::detail {

class Settings {
 public:
  Settings(const gguf::Metadata& metadata, std::string_view architecture)
      : metadata_{metadata}, prefix_{concat(architecture, ".")} {}

  template <class T>
  std::optional<T> find(const char* key) const {
    if (metadata_.is_array(prefix_ + key)) fail(key, "a value for each layer is not supported");
    return metadata_.find<T>(prefix_ + key);
  }

  /// A number from 1 to `most`. Without a fallback the key must be there.
  std::uint32_t count(const char* key, std::uint32_t most, std::optional<std::uint32_t> fallback = {}) const {
    const std::uint32_t value = required(key, fallback);
    if (value == 0 || value > most) fail(key, concat(value, " is not between 1 and ", most));
    return value;
  }

  float positive(const char* key, std::optional<float> fallback = {}) const {
    const float value = required(key, fallback);
    if (!std::isfinite(value) || value <= 0) fail(key, concat(value, " is not a positive number"));
    return value;
  }

  /// For the keys whose 0 stands for their default.
  float positive_unless_zero(const char* key, float fallback) const {
    return find<float>(key).value_or(0) == 0 ? fallback : positive(key);
  }

  [[noreturn]] void fail(const char* key, std::string_view cause) const { metadata_.fail(prefix_ + key, cause); }

 private:
  template <class T>
  T required(const char* key, std::optional<T> fallback) const {
    if (const auto value = find<T>(key)) return *value;
    return fallback ? *fallback : metadata_.get<T>(prefix_ + key);
  }

  const gguf::Metadata& metadata_;
  std::string prefix_;
};

}  // namespace ntx::detail
