// The lines of a batch's output.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ntx/batch/request_line.hpp"
#include "ntx/gguf/foreign.hpp"
#include "ntx/model/placement.hpp"

namespace ntx::detail {

inline constexpr int batch_format_version = 1;

inline std::string record_line(const RequestLine& request, nlohmann::ordered_json fields) {
  nlohmann::ordered_json record{{"id", nlohmann::ordered_json::parse(request.id)}};
  for (auto field = fields.begin(); field != fields.end(); ++field) record[field.key()] = std::move(*field);
  record["line"] = request.number;
  record["version"] = batch_format_version;
  return record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

inline std::string error_record(const RequestLine& request, const std::string& error) {
  return record_line(request, {{"error", concat("line ", request.number, ": ", error)}});
}

/// What made a result, for people.
inline std::string model_label(const Placement& placement) {
  const std::size_t skipped = placement.skipped.layers.size();
  return placement.files.front().filename().string() +
         (skipped > 0 ? concat(" (lossy, layers skipped: ", skipped, ")") : "");
}

inline std::string result_record(const RequestLine& request, const Generation& result, const std::string& model) {
  return record_line(request, {{"text", result.text},
                               {"finish_reason", finish_reason(result.finish)},
                               {"prompt_tokens", result.prompt_tokens},
                               {"completion_tokens", result.tokens.size()},
                               {"seed", request.options.sampling.seed},
                               {"model", model},
                               {"request", request.digest}});
}

/// What earlier runs wrote.
struct Records {
  struct Line {
    std::string_view text;
    bool is_error;
  };

  /// Throws unless all of `content` is a batch's output, but for a torn last line.
  Records(std::string_view content, const std::string& name) : whole_bytes{content.rfind('\n') + 1} {
    const std::string_view tail = content.substr(whole_bytes);
    constexpr std::string_view start = R"({"id":)";
    const bool may_be_torn = whole_bytes > 0 || tail.starts_with(start) || start.starts_with(tail);
    if (!may_be_torn || nlohmann::json::accept(tail)) whole_bytes = content.size();
    for_each_line(content.substr(0, whole_bytes),
                  [&](std::size_t number, std::string_view text) { read(text, number, name); });
  }

  /// Spares reading a large file that was named by mistake, such as the model.
  static void check_start(std::string_view start, const std::string& name) {
    for_each_line(start, [&, first = true](std::size_t number, std::string_view text) mutable {
      if (std::exchange(first, false) && !skip_blanks(text).starts_with('{')) throw foreign(name, number);
    });
  }

  std::size_t whole_bytes;  ///< The last of these lines may lack its line break.
  std::vector<Line> lines;
  std::map<std::string, std::string> digests;  ///< Of the requests that have results, by id.
  std::set<std::string> models;

 private:
  static FormatError foreign(const std::string& name, std::size_t number) {
    return FormatError{
        concat(name, ": line ", number, " is not a batch's output; remove it, or write to another file")};
  }

  static nlohmann::json parse(std::string_view text, std::size_t number, const std::string& name) {
    if (!JsonSize{text}.fault().empty()) throw foreign(name, number);
    nlohmann::json record = nlohmann::json::parse(text, nullptr, false);
    const auto has_string = [&](const char* key) { return record[key].is_string(); };
    if (record.is_object() && record["version"].is_number_integer() && record["version"] > batch_format_version)
      throw FormatError{concat(name, ": was written by a later ntx, in format ", record["version"].dump())};
    if (!record.is_object() || record["version"] != batch_format_version || !record["id"].is_primitive() ||
        !(has_string("error") || (has_string("request") && has_string("model")))) {
      throw foreign(name, number);
    }
    return record;
  }

  void read(std::string_view text, std::size_t number, const std::string& name) {
    nlohmann::json record = parse(text, number, name);
    lines.push_back({text, record["error"].is_string()});
    if (lines.back().is_error) return;
    digests[record["id"].dump()] = record["request"].get<std::string>();
    models.insert(record["model"].get<std::string>());
  }
};

}  // namespace ntx::detail
