// A repository's folder in ntx's cache:
//   files/       GGUF files that are whole and checked, under their paths in the repository
//   converted/   GGUF files made from safetensors
//   source/      what the converter reads, until it has succeeded
//   partial/     unfinished downloads, named by their checksums, so that a changed file never continues an old one
//   models.json  the files that each QUANT stands for
#pragma once

#include <sys/file.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "hub/model_name.hpp"
#include "hub/note.hpp"
#include "hub/remote_file.hpp"
#include "ntx/convert/json_file.hpp"
#include "ntx/core/measurement_cache.hpp"
#include "ntx/core/output_file.hpp"

namespace ntx::tool::hub {

namespace fs = std::filesystem;

inline void create_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw IoError{folder.string() + ": cannot create: " + error.message()};
}

/// Every name that comes from a server or a record becomes a path here, and so stays inside `folder`.
inline fs::path path_below(const fs::path& folder, const std::string& name) {
  const auto is_plain = [](const std::string& part) { return !part.empty() && part != "." && part != ".."; };
  if (std::ranges::any_of(name, is_control) || !std::ranges::all_of(split(name, "/"), is_plain)) {
    throw FormatError{"refusing the file name '" + detail::printable(name) +
                      "', which is no plain path in a repository"};
  }
  return folder / name;
}

inline bool has_size(const fs::path& path, std::uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size && !error;
}

class Cache {
 public:
  explicit Cache(const ModelName& name) : folder_{detail::cache_folder("hub")} {
    if (folder_.empty()) throw IoError{"downloads need a cache, but neither NTX_CACHE nor HOME is set"};
    folder_ /= name.repository();
  }

  fs::path files() const { return folder_ / "files"; }
  fs::path converted() const { return folder_ / "converted"; }
  fs::path source() const { return folder_ / "source"; }
  fs::path partial() const { return folder_ / "partial"; }

  /// The model's files, or none unless all of them are there.
  std::vector<fs::path> find(const std::string& quant) const {
    std::vector<fs::path> paths;
    try {
      const nlohmann::json models = load();
      for (const nlohmann::json& file : models.at(key(quant))) {
        const fs::path path = path_below(folder_, file.at("path").get<std::string>());
        if (!has_size(path, file.at("size").get<std::uint64_t>())) return {};
        paths.push_back(path);
      }
    } catch (const std::exception&) {
      return {};
    }
    return paths;
  }

  /// Keeps other processes from changing the folder while the result lives. What follows needs that.
  [[nodiscard]] detail::Descriptor lock() const {
    create_folder(partial());
    const fs::path path = folder_ / "lock";
    detail::Descriptor file{::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)};
    if (!file) throw IoError{path.string() + ": cannot create: " + detail::errno_text(errno)};
    if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
    if (errno == EWOULDBLOCK) note("waiting for another process that downloads into " + folder_.string());
    while (::flock(file.get(), LOCK_EX) != 0) {
      if (errno == EINTR) continue;
      throw IoError{path.string() + ": cannot lock: " + detail::errno_text(errno) +
                    "; NTX_CACHE can name another disk"};
    }
    return file;
  }

  /// Removes the beginnings of files that the repository no longer has.
  void prune(const Listing& listing) const {
    for (const fs::directory_entry& entry : fs::directory_iterator{partial()}) {
      const std::string checksum = entry.path().filename().string();
      if (std::ranges::find(listing, checksum, &RemoteFile::checksum) == listing.end()) fs::remove(entry.path());
    }
  }

  void record(const std::vector<std::string>& quants, const std::vector<fs::path>& paths) const {
    nlohmann::json entry;
    for (const fs::path& path : paths) {
      entry.push_back({{"path", path.lexically_relative(folder_).string()}, {"size", fs::file_size(path)}});
    }
    nlohmann::json models = load();
    for (const std::string& quant : quants) models[key(quant)] = entry;
    const std::string text = nlohmann::json{{"version", format_version}, {"models", models}}.dump(1) + "\n";
    detail::OutputFile file{record_path(), text.size()};
    file.write(0, std::as_bytes(std::span{text}));
    file.publish();
  }

 private:
  static constexpr int format_version = 1;

  /// Files' names keep their case, since two of them may differ in nothing else.
  static std::string key(const std::string& quant) { return upper(quant).ends_with(".GGUF") ? quant : upper(quant); }

  fs::path record_path() const { return folder_ / "models.json"; }

  /// A record that is damaged or of another version counts as empty: that costs a check of the files, and no download.
  nlohmann::json load() const {
    try {
      const std::string text = detail::read_text_file(record_path());
      if (!detail::JsonSize{text}.fault().empty()) return nlohmann::json::object();
      const auto stored = nlohmann::json::parse(text);
      const bool is_usable = stored.at("version") == format_version && stored.at("models").is_object();
      return is_usable ? stored.at("models") : nlohmann::json::object();
    } catch (const std::exception&) {
      return nlohmann::json::object();
    }
  }

  fs::path folder_;
};

}  // namespace ntx::tool::hub
