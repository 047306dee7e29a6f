// What an engine is doing, for calls that come meanwhile.
#pragma once

#include <atomic>

#include "status.hpp"

namespace ntx::detail::c_api {

/// One word holds both the claim and the request to cancel, so that a request cannot outlive its generation.
class Activity {
 public:
  enum class State { idle, working, generating, cancelled };

  /// Holds the engine for one call.
  class Claim {
   public:
    Claim(Activity& activity, State state) : activity_{&activity} { activity.begin(state); }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { activity_->state_ = State::idle; }

   private:
    Activity* activity_;
  };

  void begin(State state) {
    if (State expected = State::idle; !state_.compare_exchange_strong(expected, state))
      throw Failure{NTX_ERROR_BUSY, "the engine is busy with another call"};
  }

  /// False if no generation is running.
  bool cancel() noexcept {
    State found = State::generating;
    return state_.compare_exchange_strong(found, State::cancelled) || found == State::cancelled;
  }

  bool cancelled() const { return state_ == State::cancelled; }

 private:
  static_assert(std::atomic<State>::is_always_lock_free, "signal handlers call cancel()");
  std::atomic<State> state_{State::idle};
};

}  // namespace ntx::detail::c_api
