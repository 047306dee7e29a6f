// Only this file uses libedit, so that the programs that are compiled with ntx-chat do not need it.
#include "chat/input.hpp"

namespace ntx_chat {
int main(int argc, char** argv, ntx::tool::OpenEditor open_editor);
}

#ifdef NTX_WITHOUT_LIBEDIT

int main(int argc, char** argv) { return ntx_chat::main(argc, argv, nullptr); }

#else

#include <memory>

#include "chat/line_editor.hpp"

int main(int argc, char** argv) {
  return ntx_chat::main(argc, argv, []() -> ntx::tool::LineReader {
    return [editor = std::make_shared<ntx::tool::LineEditor>()](const char* prompt) { return editor->read(prompt); };
  });
}

#endif
