// Connects a target to libFuzzer.
#include <unistd.h>

#include <cstdint>
#include <fstream>

#include "ntx/core/error.hpp"
#include "target.hpp"

namespace {

struct ScratchFolder {
  ScratchFolder() { std::filesystem::create_directory(path); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::filesystem::path path = std::filesystem::temp_directory_path() / ("ntx-fuzz-" + std::to_string(::getpid()));
};

void write(const std::filesystem::path& path, std::string_view content) {
  ntx::fuzz::require((std::ofstream{path, std::ios::binary} << content).flush().good(), "files can be written");
}

}  // namespace

std::filesystem::path ntx::fuzz::write_file(std::string_view name, std::string_view content) {
  static const ScratchFolder folder;
  write(folder.path / name, content);
  return folder.path / name;
}

/// Adds the seeds to the corpus, if that is the last argument.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  if (!std::filesystem::is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& seed : ntx::fuzz::seeds()) write(corpus / ("seed-" + std::to_string(++number)), seed);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    ntx::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  } catch (const ntx::Error& error) {
    ntx::fuzz::require(*error.what() != '\0', "an error has a message");
  }
  return 0;
}
