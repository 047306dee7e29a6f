// A placement, for people and for programs.
#pragma once

#include <iosfwd>
#include <string>

#include "common/tool.hpp"
#include "ntx/model/placement.hpp"

namespace ntx::tool {

void print_placement(std::ostream& out, const Placement& placement);

/// Those that are not 0.
std::string describe(const tier::Speeds& speeds);

Json to_json(const tier::Bytes& bytes);
Json to_json(const MemoryUse& memory);
Json to_json(const tier::Speeds& speeds);

/// With three significant digits or more, and no exponent.
std::string format_number(double value);

}  // namespace ntx::tool
