// When to try again.
#pragma once

#include <chrono>
#include <thread>

namespace ntx::tool::hub {

/// Pauses that double from a quarter of a second.
class Retries {
 public:
  explicit Retries(int most) : most_{most} {}

  bool exhausted() const { return used_ == most_; }
  void pause() { std::this_thread::sleep_for(std::chrono::milliseconds{250 << used_++}); }
  /// For a try that got further than the one before.
  void reset() { used_ = 0; }

 private:
  int most_;
  int used_ = 0;
};

}  // namespace ntx::tool::hub
