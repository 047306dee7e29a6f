// What a user types into a chat.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace ntx::tool {

/// Shows a prompt, if there is a terminal, and returns a line without its break; nothing at the end of the input.
using LineReader = std::function<std::optional<std::string>(const char* prompt)>;

/// Gives editing, recall and pasting of several lines. Null in a build without libedit.
using OpenEditor = LineReader (*)();

/// With the editor, if there is a terminal for it.
LineReader open_input(OpenEditor open_editor);

/// A line that ends in a backslash goes on in the next. Ctrl-C leaves the message empty.
std::optional<std::string> read_message(const LineReader& read_line);

}  // namespace ntx::tool
