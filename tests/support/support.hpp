// Small things that most tests need.
#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <string_view>

#include "ntx/core/error.hpp"

namespace ntx::test {

/// A fresh folder, removed with its contents afterwards.
class TempFolder {
 public:
  TempFolder() {
    std::string name = (std::filesystem::temp_directory_path() / "ntx-test-XXXXXX").string();
    REQUIRE(::mkdtemp(name.data()) != nullptr);
    path_ = name;
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

  std::filesystem::path write(std::string_view name, std::string_view content) const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream{file, std::ios::binary} << content;
    return file;
  }

 private:
  std::filesystem::path path_;
};

inline constexpr const char* nothing_thrown = "(nothing was thrown)";

/// The message of the `E` that `action` throws.
template <class E = Error, class Action>
std::string error_of(Action&& action) {
  try {
    action();
  } catch (const E& error) {
    return error.what();
  }
  return nothing_thrown;
}

/// For `doctest::skip`: true, after saying why, unless the test can run.
inline bool skipped_unless(bool possible, std::string_view why) {
  if (!possible) std::cout << "SKIPPED: " << why << '\n';
  return !possible;
}

/// Reports a test as skipped for want of a device, or fails it if NTX_TEST_DEVICE promises that device.
inline void skip_device(std::string_view kind, const std::string& why) {
  const char* promised = std::getenv("NTX_TEST_DEVICE");
  if (promised != nullptr && kind == promised) FAIL(why);
  skipped_unless(false, why);
}

}  // namespace ntx::test

#define CHECK_CONTAINS(text, part)                                         \
  do {                                                                     \
    const auto& whole_text = (text);                                       \
    CHECK_MESSAGE(whole_text.find(part) != std::string::npos, whole_text); \
  } while (false)
