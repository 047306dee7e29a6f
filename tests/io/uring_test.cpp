// What only a ring can get wrong.
#include "io/fixture.hpp"

using namespace ntx;
using test::faults;

TEST_CASE_FIXTURE(test::ReadFixture, "Uring") {
  if (!test::uring_works()) return;
  test::FaultyUring uring;
  uring.open(path);

  SUBCASE("tries again when the kernel is busy") {
    faults().busy_completions = 20;
    for (const int error : {EAGAIN, EBUSY, EINTR}) {
      faults().submission_error = error;
      faults().failing_submissions = 3;
      CHECK(reads_whole_file(uring));
      CHECK(faults().failing_submissions == 0);
    }
    CHECK(faults().busy_completions == 0);
  }
  SUBCASE("submits an urgent read in small pieces, one by one, also to a busy kernel") {
    io::Read read = whole_file(io::Memory::host);
    read.urgent = true;
    for (const int failing : {0, 3}) {
      std::ranges::fill(buffer.span(), std::byte{});
      faults().submissions = 0;
      faults().submission_error = EAGAIN;
      faults().failing_submissions = failing;
      uring.wait(uring.submit(read));
      CHECK(buffer_holds_file());
      CHECK(std::cmp_greater(faults().submissions.load(), read.into.size() / kib(512)));
    }
  }
  SUBCASE("fails every read, and touches no buffer, once the ring is broken") {
    faults().submission_error = EBADF;
    faults().failing_submissions = 1;
    for (int round = 0; round < 2; ++round) {
      CHECK_CONTAINS(test::error_of<IoError>([&] { reads_whole_file(uring); }),
                     "first: cannot read at offset 0: Bad file");
      CHECK(std::ranges::count(buffer.span(), std::byte{}) == std::ssize(buffer.span()));
    }
  }
  SUBCASE("reads one file while another, with more pieces than the ring holds, is stalled") {
    const auto slow = folder.write("slow", "");
    std::filesystem::resize_file(slow, gib(1));
    uring.open(slow);
    const util::Pages pages{mib(4)};
    faults().stalled_from = mib(64);
    std::vector<detail::ReadTicket> stalled;
    for (std::size_t at = 0; at < pages.size(); at += 4096) {
      stalled.push_back(uring.submit({1, mib(64) + at, pages.span().subspan(at, 4096)}));
    }
    CHECK(reads_whole_file(uring));
    faults().stalled_from = test::Faults::none;
    CHECK(reads_whole_file(uring));  // Wakes the ring's thread.
    for (const auto ticket : stalled) uring.wait(ticket);
  }
  SUBCASE("uses the registered buffer for the reads inside it") {
    const auto registered = buffer.span().first(kib(16));
    const detail::Doorbell doorbell;
    if (test::skipped_unless(detail::KernelRing{1, doorbell.fd()}.register_buffer(registered),
                             "RLIMIT_MEMLOCK is too low"))
      return;
    uring.register_buffer(registered, io::Memory::host);
    uring.wait(uring.submit({0, 4096, registered.subspan(4096)}));
    CHECK(std::memcmp(buffer.data() + 4096, content().data() + 4096, kib(12)) == 0);
    CHECK(reads_whole_file(uring));
    CHECK(faults().registered_requests == 1);
  }
  SUBCASE("reads all the same where the kernel declines a buffer") {
    const util::Pages unpinnable{8192};
    REQUIRE(::mprotect(unpinnable.data() + 4096, 4096, PROT_NONE) == 0);
    uring.register_buffer(unpinnable.span(), io::Memory::host);
    uring.wait(uring.submit({0, 0, unpinnable.span().first(4096)}));
    CHECK(std::memcmp(unpinnable.data(), content().data(), 4096) == 0);
    CHECK(faults().registered_requests == 0);
  }
}
