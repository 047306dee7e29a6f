// What every tool shares: parsing, exit statuses, JSON output and text input.
#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>

namespace ntx::tool {

using Json = nlohmann::ordered_json;

/// Parses the arguments into `app`'s options and runs `body`. Returns the exit status: 0, 2 for wrong usage
/// (UsageError included), and 1 for any other failure, whose message goes to stderr.
int run(CLI::App& app, int argc, char** argv, const std::function<void()>& body);

/// Prints one JSON value on stdout. Invalid UTF-8 becomes U+FFFD.
void print_json(const Json& value);

/// The text of a file, or of stdin for "-", without a byte-order mark. UTF-16 with such a mark becomes UTF-8.
std::string read_text(const std::filesystem::path& path);

}  // namespace ntx::tool
