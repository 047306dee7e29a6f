// The flags that name a model.
#pragma once

#include <string>

#include "common/tool.hpp"

namespace ntx::tool {

class ModelFlags {
 public:
  /// Adds -m and -hf, of which one is needed, to `app`, which then parses into this object.
  ModelFlags(CLI::App& app, const std::string& help);
  ModelFlags(const ModelFlags&) = delete;
  ModelFlags& operator=(const ModelFlags&) = delete;

  /// The first call may download for hours, so check all else before.
  const std::string& path() const;

 private:
  std::string repository_;
  const CLI::Option* remote_ = nullptr;
  mutable std::string path_;
};

}  // namespace ntx::tool
