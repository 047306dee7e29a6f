// One HTTP request.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "hub/url.hpp"
#include "ntx/core/error.hpp"

namespace ntx::tool::hub {

/// A failure that another try may not meet.
struct TransientError : IoError {
  using IoError::IoError;
};

using Headers = std::map<std::string, std::string>;

struct Reply {
  int status = 0;
  Headers headers;  ///< Their names are in upper case.

  std::string header(const std::string& name) const {
    const auto found = headers.find(upper(name));
    return found == headers.end() ? "" : found->second;
  }
};

struct Receiver {
  std::function<bool(const Reply&)> wants_body;
  std::function<void(std::string_view)> take;  ///< Gets the body, piece by piece.
};

/// Follows no redirects. What `receiver` throws passes through.
Reply get(const Url& url, const Headers& headers, const Receiver& receiver);

}  // namespace ntx::tool::hub
