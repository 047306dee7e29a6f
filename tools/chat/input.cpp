#include "chat/input.hpp"

#include <unistd.h>

#include <iostream>
#include <memory>

#include "common/interrupt.hpp"
#include "ntx/text/text_file.hpp"

#ifndef NTX_WITHOUT_LIBEDIT
#include "chat/line_editor.hpp"
#endif

namespace ntx::tool {

LineReader open_input() {
  const bool on_terminal = ::isatty(STDIN_FILENO) == 1;
#ifndef NTX_WITHOUT_LIBEDIT
  if (on_terminal && ::isatty(STDERR_FILENO) == 1)
    return [editor = std::make_shared<LineEditor>()](const char* prompt) { return editor->read(prompt); };
#endif
  return [on_terminal](const char* prompt) -> std::optional<std::string> {
    if (on_terminal) std::cerr << prompt;
    std::string line;
    if (!std::getline(std::cin, line)) return std::nullopt;
    // The terminal has dropped whatever came before a Ctrl-C.
    Interrupt::reset();
    if (line.find('\0') != std::string::npos)
      throw FormatError{"standard input has a zero byte; it must be UTF-8 text"};
    if (line.ends_with('\r')) line.pop_back();
    return detail::to_utf8(std::move(line), "standard input");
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
