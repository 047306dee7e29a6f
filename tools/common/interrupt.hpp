#pragma once

#include <atomic>
#include <cerrno>
#include <csignal>

#include "ntx/core/error.hpp"

namespace ntx::tool {

/// While it lives, a signal sets a flag, which all such objects share, instead of ending the program.
class Interrupt {
 public:
  enum class Repeat { same, ends_program };

  Interrupt(int signal, Repeat repeat) : signal_{signal} {
    struct sigaction action{};
    action.sa_handler = [](int) { raised_ = true; };
    action.sa_flags = static_cast<int>(SA_RESTART | (repeat == Repeat::ends_program ? SA_RESETHAND : 0));
    if (::sigaction(signal, &action, &before_) != 0) throw Error{"cannot catch signals: " + detail::errno_text(errno)};
  }
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt() { ::sigaction(signal_, &before_, nullptr); }

  static bool raised() { return raised_; }
  static void reset() { raised_ = false; }

 private:
  static inline std::atomic<bool> raised_ = false;

  int signal_;
  struct sigaction before_{};
};

}  // namespace ntx::tool
