#pragma once

#include <string>

namespace ntx {

/// One turn of a conversation.
struct Message {
  std::string role;  ///< "system", "user" or "assistant", or another that the model's template knows.
  std::string content;

  bool operator==(const Message&) const = default;
};

}  // namespace ntx
