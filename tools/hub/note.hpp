#pragma once

#include <iostream>
#include <string>

namespace ntx::tool::hub {

/// Tells the user what is happening.
inline void note(const std::string& text) { std::cerr << "ntx-fetch: " + text + "\n"; }

}  // namespace ntx::tool::hub
