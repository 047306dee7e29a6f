// Measured speeds, kept so that plans and results repeat.
#pragma once

#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iomanip>
#include <optional>
#include <string>

#include "ntx/core/error.hpp"
#include "ntx/tier/speeds.hpp"

namespace ntx::detail {

/// A file for each key, so that processes never undo each other's entries. It has three lines: the format's version,
/// the key, and the speeds in the order of their declaration.
class SpeedCache {
 public:
  /// Empty if the environment names no home.
  static std::filesystem::path default_folder() {
    for (const auto& [variable, below] :
         {std::pair{"NTX_CACHE", "speeds"}, {"XDG_CACHE_HOME", "ntx/speeds"}, {"HOME", ".cache/ntx/speeds"}}) {
      const char* folder = std::getenv(variable);
      if (folder != nullptr && *folder != '\0') return std::filesystem::path{folder} / below;
    }
    return {};
  }

  explicit SpeedCache(std::filesystem::path folder = default_folder()) : folder_{std::move(folder)} {}

  /// Nothing for an entry that is missing or damaged.
  std::optional<tier::Speeds> load(const std::string& key) const {
    if (folder_.empty()) return std::nullopt;
    std::ifstream file{path(key)};
    file.imbue(std::locale::classic());
    std::string line;
    if (!std::getline(file, line) || line != version || !std::getline(file, line) || line != key) return std::nullopt;
    tier::Speeds speeds;
    for (const auto field : fields) {
      if (!(file >> speeds.*field) || !std::isfinite(speeds.*field) || speeds.*field < 0) return std::nullopt;
    }
    return file.get() == '\n' ? std::optional{speeds} : std::nullopt;
  }

  /// Throws an IoError if it cannot.
  void store(const std::string& key, const tier::Speeds& speeds) const {
    if (folder_.empty()) throw IoError{"neither NTX_CACHE nor HOME is set"};
    std::error_code error;
    std::filesystem::create_directories(folder_, error);
    if (error) throw IoError{concat(folder_.string(), ": ", error.message())};
    const std::filesystem::path draft = concat(path(key).string(), ".", ::gettid());
    std::ofstream file{draft};
    file.imbue(std::locale::classic());
    file << version << '\n' << key << '\n' << std::setprecision(17);
    for (const auto field : fields) file << ' ' << speeds.*field;
    file << '\n';
    file.close();
    if (file) std::filesystem::rename(draft, path(key), error);
    if (file && !error) return;
    const std::string cause = error ? error.message() : errno_text(errno);
    std::filesystem::remove(draft, error);
    throw IoError{concat(folder_.string(), ": ", cause)};
  }

 private:
  static constexpr std::string_view version = "ntx speeds 1";
  static constexpr std::array fields{&tier::Speeds::gpu,     &tier::Speeds::link,        &tier::Speeds::host,
                                     &tier::Speeds::disk,    &tier::Speeds::link_shared, &tier::Speeds::host_shared,
                                     &tier::Speeds::host_row};

  /// FNV-1a, because std::hash may change between builds.
  std::filesystem::path path(const std::string& key) const {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const unsigned char byte : key) hash = (hash ^ byte) * 0x100000001b3;
    return folder_ / concat(std::hex, hash);
  }

  std::filesystem::path folder_;
};

}  // namespace ntx::detail
