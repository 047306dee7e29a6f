#pragma once

#include <sys/eventfd.h>

#include <cerrno>
#include <exception>

#include "ntx/core/file.hpp"

namespace ntx::detail {

/// Wakes a thread, for other threads and for the kernel alike. A call that nobody waits for is remembered.
class Doorbell {
 public:
  Doorbell() : fd_{::eventfd(0, EFD_CLOEXEC)} {
    if (!fd_) throw IoError{concat("cannot create an eventfd: ", errno_text(errno))};
  }

  int fd() const { return fd_.get(); }

  // These fail only if somebody closed the descriptor. Going on would hang, and unwinding would free buffers that the
  // kernel still writes to.
  void press() const {
    while (::eventfd_write(fd(), 1) != 0) {
      if (errno != EINTR) std::terminate();
    }
  }
  void wait() const {
    for (eventfd_t presses = 0; ::eventfd_read(fd(), &presses) != 0;) {
      if (errno != EINTR) std::terminate();
    }
  }

 private:
  Descriptor fd_;
};

}  // namespace ntx::detail
