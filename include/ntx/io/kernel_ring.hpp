// An io_uring instance: the only code that knows liburing.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "ntx/config.hpp"
#include "ntx/core/error.hpp"

#if NTX_BUILT_WITH_URING
#include <liburing.h>
#endif

namespace ntx::detail {

struct RingRequest {
  std::uint64_t tag = 0;
  int fd = -1;
  std::uint64_t offset = 0;
  std::span<std::byte> into;
  bool registered = false;  ///< `into` lies in the registered buffer.
  bool offloaded = false;   ///< Goes to a thread of the kernel instead of being tried in submit().
};

struct RingCompletion {
  std::uint64_t tag = 0;
  int result = 0;  ///< Bytes, or a negated errno.
};

#if NTX_BUILT_WITH_URING

/// One thread queues, submits and reaps; any may register. Its owner keeps at most `entries` requests under way.
class KernelRing {
 public:
  /// Every completion signals the eventfd `doorbell`.
  KernelRing(unsigned entries, int doorbell) {
    auto ring = std::make_unique<io_uring>();
    check(io_uring_queue_init(entries, ring.get(), 0));
    ring_.reset(ring.release());
    // This feature came in the same release as plain reads.
    if ((ring_->features & IORING_FEAT_RW_CUR_POS) == 0) throw IoError{"io_uring needs Linux 5.6 or later"};
    // A sandbox may allow one of the three system calls and not the others, so each is tried now.
    check(io_uring_register_eventfd(ring_.get(), doorbell));
    io_uring_prep_nop(io_uring_get_sqe(ring_.get()));
    check(submit());
    io_uring_cqe* completion = nullptr;
    int result = -EINTR;
    while (result == -EINTR) result = io_uring_wait_cqe(ring_.get(), &completion);
    check(result);
    io_uring_cqe_seen(ring_.get(), completion);
  }

  bool register_buffer(std::span<std::byte> buffer) {
    const iovec range{buffer.data(), buffer.size()};
    return io_uring_register_buffers(ring_.get(), &range, 1) == 0;
  }
  // After a failure the pages stay pinned until the ring goes, which harms nothing.
  void unregister_buffer() { static_cast<void>(io_uring_unregister_buffers(ring_.get())); }

  void queue(const RingRequest& request) {
    io_uring_sqe* const entry = io_uring_get_sqe(ring_.get());
    const auto bytes = static_cast<unsigned>(request.into.size());
    if (request.registered) {
      io_uring_prep_read_fixed(entry, request.fd, request.into.data(), bytes, request.offset, 0);
    } else {
      io_uring_prep_read(entry, request.fd, request.into.data(), bytes, request.offset);
    }
    entry->user_data = request.tag;
    if (request.offloaded) entry->flags |= IOSQE_ASYNC;
  }

  /// How many of the queued requests the kernel took, oldest first, or a negated errno.
  int submit() { return io_uring_submit(ring_.get()); }

  std::optional<RingCompletion> reap() {
    io_uring_cqe* entry = nullptr;
    if (io_uring_peek_cqe(ring_.get(), &entry) != 0) return std::nullopt;
    const RingCompletion completion{entry->user_data, entry->res};
    io_uring_cqe_seen(ring_.get(), entry);
    return completion;
  }

 private:
  struct Exit {
    void operator()(io_uring* ring) const {
      io_uring_queue_exit(ring);
      delete ring;
    }
  };

  static void check(int result) {
    if (result >= 0) return;
    throw IoError{concat("io_uring is refused: ", errno_text(-result),
                         result == -EPERM ? " (by a seccomp profile, or by kernel.io_uring_disabled)" : "")};
  }

  std::unique_ptr<io_uring, Exit> ring_;
};

#else

/// Cannot be constructed. It lets code that names io::Uring compile in every build.
class KernelRing {
 public:
  KernelRing(unsigned /*entries*/, int /*doorbell*/) { throw IoError{"io_uring needs a build of ntx with liburing"}; }

  static bool register_buffer(std::span<std::byte> /*buffer*/) { return false; }
  static void unregister_buffer() {}
  static void queue(const RingRequest& /*request*/) {}
  static int submit() { return -ENOSYS; }
  static std::optional<RingCompletion> reap() { return std::nullopt; }
};

#endif

}  // namespace ntx::detail
