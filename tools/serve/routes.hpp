// OpenAI's API over HTTP.
#pragma once

#include <httplib.h>
#include <strings.h>

#include <ctime>
#include <functional>
#include <iostream>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "serve/answer.hpp"
#include "serve/peer.hpp"
#include "serve/service.hpp"

namespace ntx::tool {

struct Access {
  std::string api_key;  ///< Empty for none.
  std::uint64_t most_body_bytes = 0;
};

class Routes {
 public:
  Routes(httplib::Server& server, Service& service, const ServedModel& model, Access access,
         std::function<GenerateOptions()> defaults)
      : service_{service}, model_{model}, access_{std::move(access)}, defaults_{std::move(defaults)} {
    using Handled = httplib::Server::HandlerResponse;
    // All but the completions are answered here, where the library has not yet read a body of any length.
    server.set_pre_routing_handler([this](const Request& request, Response& response) {
      if (request.method == "POST" && is_completion(request.path)) return Handled::Unhandled;
      guarded(request, response, [&] { send(response, 200, look_up(request)); });
      return Handled::Handled;
    });
    for (const auto& [path, endpoint] :
         {std::pair{chat_path, Endpoint::chat}, {completions_path, Endpoint::completions}}) {
      server.Post(path, [this, its = endpoint](const Request& request, Response& response,
                                               const httplib::ContentReader& reader) {
        guarded(request, response, [&] { complete(its, request, read_body(request, reader), response); });
      });
    }
    server.set_error_handler([](const Request&, Response& response) {
      if (response.body.empty())
        send(response, response.status, to_json(ApiError{response.status, "the HTTP request is malformed"}));
    });
  }
  Routes(const Routes&) = delete;
  Routes& operator=(const Routes&) = delete;

 private:
  using Request = httplib::Request;
  using Response = httplib::Response;

  static constexpr const char* chat_path = "/v1/chat/completions";
  static constexpr const char* completions_path = "/v1/completions";

  static bool is_completion(const std::string& path) { return path == chat_path || path == completions_path; }

  static void send(Response& response, int status, const Json& body) {
    response.status = status;
    response.set_content(to_text(body), "application/json");
  }

  /// One write, so that threads' lines do not mix.
  static void log(const Request& request, const std::string& outcome) {
    std::cerr << detail::concat(request.remote_addr, ' ', detail::printable(request.path), ": ", outcome, '\n');
  }

  static void guarded(const Request& request, Response& response, const std::function<void()>& handle) {
    const auto refuse = [&](const ApiError& error) {
      log(request, detail::concat(error.status, ' ', detail::printable(error.what())));
      if (error.status == 503) response.set_header("Retry-After", "1");
      if (error.status == 401) response.set_header("WWW-Authenticate", "Bearer");
      send(response, error.status, to_json(error));
    };
    try {
      handle();
    } catch (const ApiError& error) {
      refuse(error);
    } catch (const UsageError& error) {
      refuse({400, error.what()});
    } catch (const std::exception& error) {
      refuse({500, error.what()});
    }
  }

  /// It takes as long wherever the keys differ.
  bool has_key(const Request& request) const {
    if (access_.api_key.empty()) return true;
    constexpr std::string_view scheme = "Bearer ";
    const std::string header = request.get_header_value("Authorization");
    if (::strncasecmp(header.c_str(), scheme.data(), scheme.size()) != 0) return false;
    const std::string_view given = std::string_view{header}.substr(scheme.size());
    const std::string& wanted = access_.api_key;
    unsigned difference = given.size() == wanted.size() ? 0 : 1;
    for (std::size_t at = 0; at < given.size(); ++at)
      difference |= static_cast<unsigned char>(given[at] ^ wanted[at % wanted.size()]);
    return difference == 0;
  }

  static ApiError wrong_key() {
    return {401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'", "invalid_api_key"};
  }

  Json look_up(const Request& request) const {
    constexpr std::string_view models = "/v1/models/";
    const std::string& path = request.path;
    const bool readable = path == "/health" || path == "/v1/models" || path.starts_with(models);
    if (!readable && !is_completion(path)) {
      throw ApiError{404,
                     detail::concat("there is no such route; try /v1/models, ", chat_path, " or ", completions_path),
                     "unknown_url"};
    }
    if (!readable || (request.method != "GET" && request.method != "HEAD"))
      throw ApiError{405, detail::concat("this route takes ", readable ? "GET" : "POST")};
    if (path == "/health") {
      const auto [running, waiting, passes] = service_.load();
      return {{"status", "ok"}, {"running", running}, {"waiting", waiting}, {"passes", passes}};
    }
    if (!has_key(request)) throw wrong_key();
    Json model{{"id", model_.name},
               {"object", "model"},
               {"created", started_},
               {"owned_by", "ntx"},
               {"max_model_len", model_.context}};
    if (path.size() <= models.size()) return {{"object", "list"}, {"data", Json::array({model})}};
    model_.check_name(path.substr(models.size()));
    return model;
  }

  /// A body that is refused is read on for a while, or the client would see a broken connection and not the cause.
  std::string read_body(const Request& request, const httplib::ContentReader& reader) const {
    if (request.is_multipart_form_data()) throw ApiError{415, "the body must be JSON, not a form"};
    const bool allowed = has_key(request);
    const std::uint64_t most = access_.most_body_bytes;
    std::string body;
    std::uint64_t bytes = 0;
    const bool whole = reader([&](const char* data, std::size_t size) {
      bytes += size;
      if (allowed && bytes <= most) body.append(data, size);
      return detail::left_after(bytes, most) < mib(64);
    });
    if (!allowed) throw wrong_key();
    if (bytes > most)
      throw ApiError{413, "the body is larger than " + format_size(most) + ", the server's --max-body",
                     "request_too_large"};
    if (!whole) throw ApiError{400, "the body did not arrive whole"};
    return body;
  }

  /// Hands on the text as it comes. Nothing if the client left, or `on_text` returned false.
  static std::optional<Generation> follow(Service::Ticket& ticket, const Request& request,
                                          const std::function<bool(const std::string&)>& on_text) {
    for (const Peer peer{request.remote_addr, request.remote_port}; !peer.has_left();) {
      Service::Update update = ticket.wait();
      if (!update.text.empty() && !on_text(update.text)) break;
      if (update.error) throw ApiError{*update.error};
      if (!update.result) continue;
      const Generation& result = *update.result;
      log(request, detail::concat("prompt ", result.prompt_tokens, " tokens, ", result.reused_tokens, " cached; ",
                                  result.tokens.size(), " new in ", result.prompt_passes + result.decode_passes,
                                  " passes; ", to_string(result.finish)));
      return std::move(update.result);
    }
    log(request, "the client left");
    return std::nullopt;
  }

  /// Tokenizing takes dozens of times a text's bytes, so large ones take turns.
  ApiRequest parse(const std::string& body, Endpoint endpoint) {
    std::unique_lock turn{large_body_, std::defer_lock};
    if (body.size() > kib(128)) turn.lock();
    return {body, endpoint, model_, defaults_()};
  }

  void complete(Endpoint endpoint, const Request& request, const std::string& body, Response& response) {
    auto ticket = std::make_shared<Service::Ticket>(service_);
    const ApiRequest asked = parse(body, endpoint);
    ticket->start(asked.work, model_.tokenizer);
    const Answer answer{endpoint, model_.name, asked};
    if (!asked.stream) {
      const std::optional<Generation> result = follow(*ticket, request, [](const std::string&) { return true; });
      if (result) return send(response, 200, answer.whole(*result));
      return send(response, 400, to_json(ApiError{400, "the client closed its side of the connection"}));
    }
    response.set_header("Cache-Control", "no-cache");
    // The library keeps the request until the response is written.
    response.set_chunked_content_provider("text/event-stream",
                                          [ticket, answer, &request](std::size_t, httplib::DataSink& sink) mutable {
                                            return stream(std::move(ticket), request, answer, sink);
                                          });
  }

  static bool stream(std::shared_ptr<Service::Ticket> ticket, const Request& request, const Answer& answer,
                     httplib::DataSink& sink) {
    // Writing nothing would end the stream.
    const auto write = [&](const std::string& events) {
      return events.empty() || sink.write(events.data(), events.size());
    };
    try {
      if (!write(answer.opening_events())) return false;
      const auto result =
          follow(*ticket, request, [&](const std::string& text) { return write(answer.text_event(text)); });
      ticket.reset();  // The place is free by the time that the client hears of the end.
      if (!result || !write(answer.closing_events(*result))) return false;
    } catch (const ApiError& error) {
      log(request, error.what());
      write(Answer::event(to_json(error)));
    }
    sink.done();
    return true;
  }

  Service& service_;
  const ServedModel& model_;
  Access access_;
  std::function<GenerateOptions()> defaults_;
  std::mutex large_body_;
  std::time_t started_ = std::time(nullptr);
};

}  // namespace ntx::tool
