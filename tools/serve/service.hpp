// Takes texts from many threads to the one that runs the engine, and their output back.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ntx/batch/batch.hpp"
#include "serve/api_error.hpp"

namespace ntx::tool {

class Service {
 public:
  /// What has come since the last time.
  struct Update {
    std::string text;
    std::optional<Generation> result;
    std::optional<ApiError> error;
  };

  /// One request's place, running or waiting. Giving it up drops the text.
  class Ticket {
   public:
    /// Throws if every place is taken.
    explicit Ticket(Service& service) : service_{service} {
      const std::scoped_lock lock{service_.mutex_};
      if (service_.tickets_.size() >= service_.places_)
        throw ApiError{503, detail::concat("the server has its ", service_.places_, " requests; try again later"),
                       "queue_full"};
      key_ = service_.next_key_++;
      service_.tickets_[key_] = this;
    }
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() {
      const std::scoped_lock lock{service_.mutex_};
      service_.tickets_.erase(key_);
    }

    /// Throws what keeps the request from being served.
    void start(const BatchRequest& request, const Tokenizer& tokenizer) {
      const auto forward = [&service = service_, key = key_](std::string_view text) {
        service.tell(key, [&](Update& update) { update.text += text; });
      };
      detail::Continuation text = detail::start_request(request, tokenizer, service_.capacity(), forward);
      const std::scoped_lock lock{service_.mutex_};
      if (service_.stopped_) throw ApiError{*service_.stopped_};
      if (text.finished()) {
        update_.result = text.result();
      } else {
        text_.emplace(std::move(text));
        service_.arrived_.notify_one();
      }
    }

    /// Empty if nothing came for a moment.
    Update wait() {
      std::unique_lock lock{service_.mutex_};
      changed_.wait_for(lock, moment, [&] { return !update_.text.empty() || update_.result || update_.error; });
      return std::exchange(update_, {});
    }

   private:
    friend Service;

    Service& service_;
    std::size_t key_ = 0;
    std::optional<detail::Continuation> text_;  // Until the engine's thread takes it.
    Update update_;
    std::condition_variable changed_;
  };

  struct Load {
    std::size_t running = 0;
    std::size_t waiting = 0;
    std::size_t passes = 0;
  };

  Service(detail::Scheduler& scheduler, std::size_t places) : scheduler_{scheduler}, places_{places} {}

  /// In tokens.
  std::uint32_t capacity() const { return scheduler_.capacity(); }

  Load load() const {
    const std::scoped_lock lock{mutex_};
    return {running_, detail::left_after(tickets_.size(), running_), passes_};
  }

  /// On the engine's thread. However it ends, every request then fails, so that none waits for ever.
  void run_until(const std::function<bool()>& done) {
    try {
      while (!done()) {
        exchange();
        if (!scheduler_.idle()) step();
      }
    } catch (const std::exception& error) {
      stop({500, error.what()});
      throw;
    }
    stop({503, "the server is stopping"});
  }

 private:
  static constexpr std::chrono::milliseconds moment{100};

  void stop(const ApiError& cause) {
    const std::scoped_lock lock{mutex_};
    stopped_ = cause;
    for (const auto& [key, ticket] : tickets_) {
      if (!ticket->update_.result) ticket->update_.error = cause;
      ticket->changed_.notify_one();
    }
  }

  /// Drops the texts that no one waits for, and takes the new ones in the order of their tickets.
  void exchange() {
    std::unique_lock lock{mutex_};
    std::erase_if(scheduled_, [&](std::size_t key) {
      if (!tickets_.contains(key)) scheduler_.cancel(key);
      return !tickets_.contains(key);
    });
    running_ = scheduler_.running().size();
    const auto is_new = [](const auto& entry) { return entry.second->text_.has_value(); };
    if (scheduler_.idle()) arrived_.wait_for(lock, moment, [&] { return std::ranges::any_of(tickets_, is_new); });
    for (const auto& [key, ticket] : tickets_) {
      if (std::optional<detail::Continuation> text = std::exchange(ticket->text_, std::nullopt)) {
        scheduler_.add(key, std::move(*text));
        scheduled_.push_back(key);
      }
    }
  }

  void step() {
    ++passes_;
    try {
      for (detail::Scheduler::Job& job : scheduler_.step()) {
        if (!job.error.empty()) {
          fail(job.key, job.error);
        } else {
          tell(job.key, [&](Update& update) { update.result = std::move(job.text.result()); });
        }
      }
    } catch (const DeviceError&) {
      throw;  // A GPU does not recover.
    } catch (const Error& error) {
      while (!scheduler_.running().empty()) fail(scheduler_.running().front().key, error.what());
    }
  }

  void fail(std::size_t key, const std::string& cause) {
    scheduler_.cancel(key);
    tell(key, [&](Update& update) { update.error = ApiError{500, cause}; });
  }

  void tell(std::size_t key, const std::function<void(Update&)>& change) {
    const std::scoped_lock lock{mutex_};
    if (const auto found = tickets_.find(key); found != tickets_.end()) {
      change(found->second->update_);
      found->second->changed_.notify_one();
    }
  }

  detail::Scheduler& scheduler_;
  std::vector<std::size_t> scheduled_;  // The keys that it was given, until their tickets go.
  std::atomic<std::size_t> passes_ = 0;
  std::size_t places_;

  mutable std::mutex mutex_;  // Guards the rest, and the tickets' contents.
  std::condition_variable arrived_;
  std::map<std::size_t, Ticket*> tickets_;
  std::size_t next_key_ = 0;
  std::size_t running_ = 0;
  std::optional<ApiError> stopped_;
};

}  // namespace ntx::tool
