// The body of a request to OpenAI's API.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ntx/batch/batch.hpp"
#include "ntx/batch/json_messages.hpp"
#include "ntx/text/chat_template.hpp"
#include "serve/api_error.hpp"

namespace ntx::tool {

enum class Endpoint { completions, chat };

/// What requests are read against.
struct ServedModel {
  const Tokenizer& tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::string why_no_chat;
  std::string name;
  bool only_by_name = false;  ///< Otherwise any name stands for it.
  std::uint32_t context = 0;

  void check_name(const std::string& asked) const {
    if (!only_by_name || asked == name) return;
    throw ApiError{404, detail::concat("there is no model '", detail::printable(asked), "' here, only '", name, "'"),
                   "model_not_found", "model"};
  }
};

/// Every field is honoured or refused.
class ApiRequest {
 public:
  ApiRequest(std::string_view body, Endpoint endpoint, const ServedModel& model, GenerateOptions defaults)
      : work{{}, std::move(defaults)}, endpoint_{endpoint}, model_{model} {
    check_values(body);
    const nlohmann::json fields = blaming("", "the body ", [&] { return detail::parse_request(body); });
    if (!fields.is_object()) throw ApiError{400, "the body is not a JSON object"};
    blaming("max_tokens", "", [&] { detail::check_one_limit(fields); });
    for (auto entry = fields.begin(); entry != fields.end(); ++entry) {
      if (!entry->is_null()) blaming(entry.key(), "", [&] { read({entry.key(), *entry}, body); });
    }
    const std::string key = endpoint == Endpoint::chat ? "messages" : "prompt";
    const auto given = fields.find(key);
    if (given == fields.end() || given->is_null()) throw ApiError{400, "'" + key + "' must be given", "", key};
    work.prompt = blaming(key, "", [&] { return tokens_of({key, *given}); });
    blaming(key, "", [&] { detail::check_prompt(work.prompt.size(), model.context); });
  }

  BatchRequest work;
  bool stream = false;
  bool stream_usage = false;

 private:
  using Field = detail::JsonField;

  template <class Step>
  static std::invoke_result_t<Step> blaming(const std::string& key, const char* subject, const Step& step) {
    try {
      return step();
    } catch (const UsageError& error) {
      throw ApiError{400, subject + std::string{error.what()}, "", key};
    } catch (const detail::LongPrompt& error) {
      throw ApiError{400, error.what(), "context_length_exceeded", key};
    }
  }

  /// Tighter than the parser's own limit, since many bodies are open at once. There is room for a whole context and a
  /// bias for every token.
  void check_values(std::string_view body) const {
    const std::size_t most = model_.context + model_.tokenizer.size() + 65536;
    if (detail::JsonSize{body}.values > most)
      throw ApiError{413, detail::concat("the body has more than ", most, " JSON values"), "request_too_large"};
  }

  void read(const Field& field, std::string_view body) {
    const std::string& key = field.key;
    if (key == (endpoint_ == Endpoint::chat ? "messages" : "prompt")) return;
    if (key == "model") {
      if (!field.value.is_string()) field.fail("must be a string");
      model_.check_name(field.value.get<std::string>());
    } else if (key == "stream") {
      stream = field.boolean();
    } else if (key == "stream_options") {
      read_stream_options(field);
    } else if (detail::apply_sampling_field(field, work.options)) {
      static_cast<void>(Sampler{work.options.sampling});  // While it is known which field is out of range.
    } else if (endpoint_ != Endpoint::chat || !detail::apply_chat_field(field, body, chat_options_)) {
      check_idle(field);
    }
  }

  void read_stream_options(const Field& field) {
    if (!field.value.is_object()) field.fail("must be an object");
    for (auto entry = field.value.begin(); entry != field.value.end(); ++entry) {
      const Field option{entry.key(), *entry};
      if (option.key == "include_usage") {
        stream_usage = !entry->is_null() && option.boolean();
      } else if (!entry->is_null() && *entry != false) {
        option.fail("is not supported");
      }
    }
  }

  /// Lets a field pass that asks for nothing, as clients send them.
  static void check_idle(const Field& field) {
    static const nlohmann::json any_value = {"user", "metadata", "safety_identifier", "prompt_cache_key"};
    static const nlohmann::json idle_values = nlohmann::json::parse(R"({
      "response_format": [{"type": "text"}], "modalities": [["text"]], "tools": [[]], "functions": [[]],
      "tool_choice": ["none", "auto"], "parallel_tool_calls": [false, true], "top_logprobs": [0], "store": [false],
      "service_tier": ["auto", "default"], "suffix": [""], "function_call": ["none", "auto"],
      "repetition_penalty": [1]})");
    const auto has = [](const nlohmann::json& list, const nlohmann::json& value) {
      return std::find(list.begin(), list.end(), value) != list.end();
    };
    if (has(any_value, field.key)) return;
    const auto idle = idle_values.find(field.key);
    if (idle == idle_values.end()) field.fail("is not supported");
    if (!has(*idle, field.value)) field.fail("is not supported, except as " + idle->front().dump());
  }

  std::vector<Token> tokens_of_messages(const Field& field) const {
    if (!model_.chat_template) throw UsageError{model_.why_no_chat};
    try {
      const std::vector<Message> messages = detail::read_messages(field);
      detail::check_prompt_bytes(model_.tokenizer, detail::content_bytes(messages), model_.context);
      return model_.chat_template->encode(messages, chat_options_);
    } catch (const FormatError& error) {
      if (chat_options_.variables.empty()) throw;
      throw ApiError{400, error.what(), "", "chat_template_kwargs"};
    }
  }

  std::vector<Token> tokens_of(const Field& field) const {
    if (endpoint_ == Endpoint::chat) return tokens_of_messages(field);
    const bool is_list = field.value.is_array() && !field.value.empty() && !field.value.front().is_number();
    if (is_list && field.value.size() > 1) field.fail("can only be one prompt; send each as a request of its own");
    const Field prompt{field.key, is_list ? field.value.front() : field.value};
    if (!prompt.value.is_string()) return prompt.tokens();
    return detail::encode_prompt(model_.tokenizer, prompt.value.get_ref<const std::string&>(), model_.context);
  }

  Endpoint endpoint_;
  const ServedModel& model_;
  ChatOptions chat_options_;
};

}  // namespace ntx::tool
