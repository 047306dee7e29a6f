#include "chat/input.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <iostream>

#include "common/interrupt.hpp"
#include "common/text_io.hpp"

namespace ntx::tool {
namespace {

std::optional<std::string> read_plain_line() {
  const std::string name = "a line of standard input";
  std::string line;
  int next = 0;
  while ((next = std::getchar()) != EOF && next != '\n') {
    line += static_cast<char>(next);
    if (next == 0) break;  // It is refused below, and such input may have no end.
    if (line.size() > util::most_text_file_bytes)
      throw FormatError{name + ": is too long; the limit is " + format_size(util::most_text_file_bytes)};
  }
  if (std::ferror(stdin) != 0) throw IoError{"cannot read standard input: " + util::errno_text(errno)};
  if (next == EOF && line.empty()) return std::nullopt;
  check_utf8(line, name);
  if (line.ends_with('\r')) line.pop_back();
  return util::to_utf8(std::move(line), name);
}

}  // namespace

LineReader open_input(OpenEditor open_editor) {
  const bool on_terminal = ::isatty(STDIN_FILENO) == 1;
  if (open_editor != nullptr && on_terminal && ::isatty(STDERR_FILENO) == 1) return open_editor();
  return [on_terminal](const char* prompt) -> std::optional<std::string> {
    if (on_terminal) std::cerr << prompt;
    std::optional<std::string> line = read_plain_line();
    // The terminal has dropped whatever came before a Ctrl-C.
    Interrupt::reset();
    return line;
  };
}

std::optional<std::string> read_message(const LineReader& read_line) {
  Interrupt::reset();
  std::optional<std::string> message = read_line("> ");
  while (message && message->ends_with('\\')) {
    const std::optional<std::string> more = read_line(". ");
    if (Interrupt::raised()) return "";
    if (!more) break;
    message->back() = '\n';
    *message += *more;
  }
  return message;
}

}  // namespace ntx::tool
