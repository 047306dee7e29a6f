// A batch from one JSON Lines file into another, which resumes where it was stopped. It needs nlohmann/json.
#pragma once

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "ntx/batch/batch.hpp"
#include "ntx/batch/journal.hpp"
#include "ntx/batch/records.hpp"

namespace ntx {

struct BatchFileReport {
  BatchProgress progress;   ///< Of the requests that this run gave to the model.
  std::size_t earlier = 0;  ///< Requests that had a result already.
  std::size_t errors = 0;   ///< Requests that have an error record.
  std::string first_error;
};

class BatchFile {
 public:
  /// Reads both files, and holds the output against other runs. It needs no engine yet, so that a mistake shows before
  /// a long load. "-" is stdin or stdout.
  BatchFile(const std::filesystem::path& input, const std::filesystem::path& output, const BatchDefaults& defaults = {})
      : lines_{detail::read_request_lines(detail::read_text(input), defaults)}, journal_{other_than(input, output)} {
    detail::Records::check_start(journal_.read(kib(4)), journal_.name());
    const std::string content = journal_.read();
    const detail::Records records{content, journal_.name()};
    for (const detail::RequestLine& line : lines_) {
      const auto found = records.digests.find(line.id);
      if (!line.error.empty() || found == records.digests.end() || found->second == line.digest) continue;
      throw FormatError{detail::concat(journal_.name(), ": has a result for id ", detail::printable(line.id),
                                       ", but of another request than line ", line.number, " of ", input.string(),
                                       "; remove that result, or write to another file")};
    }
    earlier_models_ = records.models;
    output_bytes_ = content.size();
  }

  /// About the RAM that it takes while it runs, for Options::callers_ram.
  std::uint64_t ram_needed() const {
    constexpr std::uint64_t upkeep = 1024;  // Of a line.
    std::uint64_t bytes = 3 * output_bytes_;
    // A text is held with its tokens, at about two bytes to a token.
    for (const detail::RequestLine& line : lines_)
      bytes += upkeep + 3 * (prompt_bytes(line) + option_bytes(line.options));
    return bytes;
  }

  /// Whether any request needs a chat template.
  bool has_messages() const {
    return std::ranges::any_of(lines_, [](const detail::RequestLine& line) {
      return line.error.empty() && std::holds_alternative<detail::ChatRequest>(line.prompt);
    });
  }

  /// The models that gave the output's results before.
  const std::set<std::string>& earlier_models() const { return earlier_models_; }

  /// Serves each request that has no result yet. Those that had an error are tried again. Messages go through the
  /// model's chat template: without one it throws FormatError, and writes nothing.
  template <class Engine>
  BatchFileReport run(Engine& engine, const BatchOptions& options = {}) {
    return has_messages() ? run(engine, ChatTemplate{engine.tokenizer()}, options) : serve(engine, nullptr, options);
  }

  /// The same with another template, which was made for the engine's tokenizer.
  template <class Engine>
  BatchFileReport run(Engine& engine, const ChatTemplate& chat, const BatchOptions& options = {}) {
    return serve(engine, &chat, options);
  }

 private:
  struct Work {
    std::vector<BatchRequest> requests;
    std::vector<const detail::RequestLine*> lines;
  };

  /// `chat` is null only if no request has messages.
  template <class Engine>
  BatchFileReport serve(Engine& engine, const ChatTemplate* chat, const BatchOptions& options) {
    engine.truncate(0, 0);
    BatchFileReport report;
    const Work work = resume(engine.tokenizer(), chat, engine.free_context(), report);
    const std::string model = detail::model_label(engine.placement());
    const auto write = [&](std::span<const BatchResult> results) {
      std::string text;
      for (const auto& [index, generation, error] : results) {
        const detail::RequestLine& line = *work.lines[index];
        text += (error.empty() ? result_record(line, generation, model) : count_error(line, error, report)) + '\n';
      }
      journal_.append(text);
    };
    report.progress = engine.generate_batch(work.requests, write, options);
    return report;
  }

  static std::uint64_t prompt_bytes(const detail::RequestLine& line) {
    if (const auto* const text = std::get_if<std::string>(&line.prompt)) return text->size();
    if (const auto* const tokens = std::get_if<std::vector<Token>>(&line.prompt)) return sizeof(Token) * tokens->size();
    const auto& [messages, options] = std::get<detail::ChatRequest>(line.prompt);
    // The template adds a system prompt, and some tokens around each message.
    return 128 + detail::checked_chat_variables(options.variables) + messages.size() * sizeof(Message) +
           detail::content_bytes(messages);
  }

  static std::uint64_t option_bytes(const GenerateOptions& options) {
    std::uint64_t bytes = options.sampling.logit_bias.size() * sizeof(ScoredToken);
    for (const std::string& stop : options.stop) bytes += sizeof(std::string) + stop.size();
    return bytes;
  }

  static std::filesystem::path other_than(const std::filesystem::path& input, const std::filesystem::path& output) {
    if (std::error_code ignored; output != "-" && std::filesystem::equivalent(input, output, ignored))
      throw UsageError{output.string() + ": the output cannot be the input"};
    return output;
  }

  static std::string count_error(const detail::RequestLine& line, const std::string& error, BatchFileReport& report) {
    if (report.errors++ == 0) report.first_error = detail::concat("line ", line.number, ": ", error);
    return error_record(line, error);
  }

  static std::vector<Token> tokens_of(const detail::RequestLine& line, const Tokenizer& tokenizer,
                                      const ChatTemplate* chat, std::uint32_t room) {
    if (const auto* const text = std::get_if<std::string>(&line.prompt))
      return detail::encode_prompt(tokenizer, *text, room);
    if (const auto* const tokens = std::get_if<std::vector<Token>>(&line.prompt)) return *tokens;
    const auto& [messages, options] = std::get<detail::ChatRequest>(line.prompt);
    detail::check_prompt_bytes(tokenizer, detail::content_bytes(messages), room);
    return chat->encode(messages, options);
  }

  static BatchRequest request_of(const detail::RequestLine& line, const Tokenizer& tokenizer, const ChatTemplate* chat,
                                 std::uint32_t room) {
    if (!line.error.empty()) throw UsageError{line.error};
    BatchRequest request{tokens_of(line, tokenizer, chat, room), line.options};
    request.prompt.shrink_to_fit();
    static_cast<void>(detail::start_request(request, tokenizer, room));
    return request;
  }

  /// Finds what is left to do, and writes the errors that are known without a pass.
  Work resume(const Tokenizer& tokenizer, const ChatTemplate* chat, std::uint32_t room, BatchFileReport& report) {
    const std::string content = journal_.read();
    const detail::Records records{content, journal_.name()};
    Work work;
    std::vector<std::string> errors;
    for (const detail::RequestLine& line : lines_) {
      if (line.error.empty() && records.digests.contains(line.id)) {
        ++report.earlier;
        continue;
      }
      try {
        work.requests.push_back(request_of(line, tokenizer, chat, room));
        work.lines.push_back(&line);
      } catch (const Error& error) {
        errors.push_back(count_error(line, error.what(), report));
      }
    }
    if (records.whole_bytes < content.size()) journal_.cut(records.whole_bytes);
    if (records.whole_bytes > 0 && content[records.whole_bytes - 1] != '\n') journal_.append("\n");
    write_errors(errors, records);
    return work;
  }

  /// Leaves each of them in the output once, and no other error: that one's line has been mended, or is tried again.
  void write_errors(const std::vector<std::string>& errors, const detail::Records& records) {
    std::set<std::string_view> missing{errors.begin(), errors.end()};
    std::string kept;
    bool dropped = false;
    for (const auto& [text, is_error] : records.lines) {
      const bool keep = !is_error || missing.erase(text) > 0;
      dropped |= !keep;
      if (keep) kept.append(text).push_back('\n');
    }
    std::string added;
    for (const std::string& error : errors) {
      if (missing.contains(error)) added += error + '\n';
    }
    dropped ? journal_.replace(kept + added) : journal_.append(added);
  }

  std::vector<detail::RequestLine> lines_;
  detail::Journal journal_;
  std::set<std::string> earlier_models_;
  std::uint64_t output_bytes_ = 0;
};

}  // namespace ntx
