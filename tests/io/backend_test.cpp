// What every backend must do.
#include <csignal>
#include <cstring>
#include <thread>
#include <vector>

#include "io/fixture.hpp"
#include "io/mock_cufile.hpp"
#include "io/soft_nvme.hpp"
#include "ntx/io/auto.hpp"

using namespace ntx;
using test::faults;

namespace {

struct Cached : io::Pread {
  Cached() : Pread{io::PageCache::use} {}
};

struct AutoUring : io::Auto {
  AutoUring() : Auto{io::Uring{}} {}
};

struct CuFileToHost : io::CuFile {
  CuFileToHost() : CuFile{test::mock_cufile_libraries()} {}
};

struct CuFileToDevice : CuFileToHost {
  CuFileToDevice() { test::mock_cufile().pread = test::faulty_pread; }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): backends are called by their own type.
  auto submit(io::Read read) {
    read.memory = io::Memory::device;
    return CuFile::submit(read);
  }
};

/// Puts each file on a drive in software, and opens its map.
struct SoftNvme : private std::unique_ptr<test::SoftMachine>, io::Nvme {
  SoftNvme() : unique_ptr{std::make_unique<test::SoftMachine>()}, Nvme{get()->backend()} {}

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): as above.
  std::uint64_t open(const std::filesystem::path& path) { return Nvme::open(get()->store(get()->place(path))); }
};

std::filesystem::path folder_from(const char* variable) {
  return std::getenv(variable) != nullptr ? std::getenv(variable) : "";
}

/// In the guest of tests/nvme, whose drive has the same files, with maps of the same names.
struct BoundNvme : io::Nvme {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): as above.
  std::uint64_t open(const std::filesystem::path& path) {
    return Nvme::open(std::filesystem::is_regular_file(path) ? folder_from("NTX_TEST_NVME_MAPS") / path.filename()
                                                             : path);
  }
};

std::filesystem::path write_sparse(const std::filesystem::path& path) {
  std::ofstream{path}.close();
  std::filesystem::resize_file(path, gib(4) + 5);
  std::ofstream{path, std::ios::app} << "beyond";
  return path;
}

template <class Backend>
bool can_run() {
  // The suite of guests runs this one, or says that it was skipped.
  if (std::same_as<Backend, BoundNvme>) return !folder_from("NTX_TEST_NVME_MAPS").empty();
  constexpr bool needs_uring =
      std::same_as<Backend, io::Uring> || std::same_as<Backend, AutoUring> || std::same_as<Backend, test::FaultyUring>;
  return !needs_uring || test::uring_works();
}

template <class Backend>
std::string read(Backend& backend, io::FileId file, std::uint64_t offset, std::size_t bytes) {
  std::string text(bytes, '\0');
  io::read_range(backend, file, offset, std::as_writable_bytes(std::span{text}));
  return text;
}

/// Interrupts the system calls of every thread of the process, again and again, while it lives.
class SignalStorm {
 public:
  SignalStorm() {
    struct sigaction action{};  // Without SA_RESTART.
    action.sa_handler = [](int) {};
    REQUIRE(::sigaction(SIGURG, &action, nullptr) == 0);
    thread_ = std::jthread{[](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        std::error_code interrupted;
        for (const auto& task : std::filesystem::directory_iterator{"/proc/self/task", interrupted}) {
          const pid_t thread = std::stoi(task.path().filename());
          if (thread != ::gettid()) ::tgkill(::getpid(), thread, SIGURG);
        }
        std::this_thread::sleep_for(std::chrono::microseconds{100});
      }
    }};
  }

 private:
  std::jthread thread_;
};

}  // namespace

TYPE_TO_STRING(io::Pread);
TYPE_TO_STRING(Cached);
TYPE_TO_STRING(io::Mmap);
TYPE_TO_STRING(io::Uring);
TYPE_TO_STRING(test::FaultyUring);
TYPE_TO_STRING(CuFileToHost);
TYPE_TO_STRING(CuFileToDevice);
TYPE_TO_STRING(io::Auto);
TYPE_TO_STRING(AutoUring);
TYPE_TO_STRING(SoftNvme);
TYPE_TO_STRING(BoundNvme);

TEST_CASE("writes the files for a bound drive" * doctest::skip()) {
  const std::filesystem::path folder = folder_from("NTX_TEST_NVME_FILES");
  std::ofstream{folder / "first"} << test::ReadFixture::content();
  std::ofstream{folder / "second"} << "short";
  write_sparse(folder / "sparse");
  const util::Descriptor file{::open((folder / "reserved").c_str(), O_CREAT | O_WRONLY, 0644)};
  CHECK(::fallocate(file.get(), 0, kib(100), kib(900)) == 0);
  CHECK(::pwrite(file.get(), "middle", 6, 500000) == 6);
}

TEST_CASE("holes and unwritten extents are zeros on a bound drive") {
  if (!can_run<BoundNvme>()) return;
  io::Nvme backend;
  REQUIRE(backend.open(folder_from("NTX_TEST_NVME_MAPS") / "reserved") == kib(1000));
  CHECK(read(backend, 0, 0, kib(1000)) == std::string(kib(1000), '\0').replace(500000, 6, "middle"));
}

TEST_CASE_TEMPLATE("a backend", Backend, io::Pread, Cached, io::Mmap, io::Uring, CuFileToHost, CuFileToDevice, io::Auto,
                   AutoUring, SoftNvme, BoundNvme) {
  if (!can_run<Backend>()) return;
  const test::ReadFixture fixture;
  const auto& folder = fixture.folder;
  const auto& path = fixture.path;
  const auto& buffer = fixture.buffer;
  const std::string& content = test::ReadFixture::content();
  Backend backend;
  REQUIRE(backend.open(path) == content.size());

  SUBCASE("reads unaligned ranges, up to the end, of each file") {
    CHECK(backend.open(folder.write("second", "short")) == 5);
    for (const auto& [offset, bytes] :
         {std::pair<std::size_t, std::size_t>{0, 1}, {4095, 2}, {77, 700000}, {mib(9) - 1, 124}}) {
      CHECK(read(backend, 0, offset, bytes) == content.substr(offset, bytes));
    }
    CHECK(read(backend, 1, 1, 4) == "hort");
  }
  SUBCASE("has many reads in flight, which may be awaited in any order") {
    std::vector<io::Ticket<Backend>> tickets;
    for (std::uint64_t offset = 0; offset < mib(4); offset += 4096) {
      tickets.push_back(backend.submit({0, offset, buffer.span().subspan(offset, 4096)}));
    }
    tickets.push_back(backend.submit({0, mib(4), buffer.span().subspan(mib(4))}));
    for (; !tickets.empty(); tickets.pop_back()) backend.wait(std::move(tickets.back()));
    CHECK(fixture.buffer_holds_file());
  }
  SUBCASE("reads past 4 GiB") {
    CHECK(backend.open(write_sparse(folder / "sparse")) == gib(4) + 11);
    CHECK(read(backend, 1, gib(4) + 5, 6) == "beyond");
  }
  SUBCASE("names the file and offset of a read that comes up short, and goes on") {
    if (!io::reads_paths(backend)) return;  // Nothing can truncate a file on a bound drive.
    std::filesystem::resize_file(path, 10000);
    const std::string message = test::error_of<IoError>([&] { read(backend, 0, 8192, 8192); });
    CHECK_CONTAINS(message, path.string() + ": cannot read at offset 10000: the file was truncated");
    CHECK(read(backend, 0, 100, 100) == content.substr(100, 100));
  }
  SUBCASE("names what it cannot open") {
    CHECK_CONTAINS(test::error_of<IoError>([&] { backend.open(folder / "absent"); }), "absent: cannot open: No such");
    CHECK_CONTAINS(test::error_of<IoError>([&] { backend.open(folder.path()); }), "is a folder");
  }
  SUBCASE("completes reads that are empty or lie past the end") {
    CHECK_NOTHROW(backend.wait(backend.submit({0, 0, {}})));
    CHECK_NOTHROW(backend.wait(backend.submit({0, mib(64), buffer.span()})));
  }
  SUBCASE("reads into a registered buffer, beside it, and after it") {
    if constexpr (io::RegistersBuffers<Backend>) {
      for (const auto registered : {buffer.span(), buffer.span().first(mib(1))}) {
        backend.register_buffer(registered, backend.writes_device_memory() ? io::Memory::device : io::Memory::host);
        CHECK(fixture.reads_whole_file(backend));
        CHECK(read(backend, 0, 5, 5000) == content.substr(5, 5000));
        backend.unregister_buffer(registered);
        CHECK(fixture.reads_whole_file(backend));
      }
    }
  }
  SUBCASE("finishes a read whose submitting thread has gone, after a move") {
    std::optional<io::Ticket<Backend>> ticket;
    std::thread{[&] { ticket = backend.submit(fixture.whole_file()); }}.join();
    Backend moved = std::move(backend);
    moved.wait(ticket.value_or(io::Ticket<Backend>{}));
    CHECK(fixture.buffer_holds_file());
  }
  SUBCASE("is not disturbed by signals") {
    const SignalStorm storm;
    for (int round = 0; round < 8; ++round) CHECK(fixture.reads_whole_file(backend));
  }
  SUBCASE("writes nothing after it is destroyed with reads in flight") {
    {
      Backend doomed = std::move(backend);  // NOLINT(bugprone-use-after-move): each subcase has its own.
      const auto first = doomed.submit({0, 0, buffer.span().first(4096)});
      doomed.submit({0, mib(1), buffer.span().subspan(mib(1))});
      for (std::uint64_t at = 4096; at < mib(1); at += 4096) doomed.submit({0, at, buffer.span().subspan(at, 4096)});
      doomed.wait(first);
    }
    std::memset(buffer.data(), 0, buffer.size());
    // Reading the file again gives stragglers their time.
    const util::Pages other{buffer.size()};
    util::open_preferring_direct(path).read(0, other.span());
    std::memset(other.data(), 0, other.size());
    CHECK(std::memcmp(buffer.data(), other.data(), buffer.size()) == 0);
  }
}

TEST_CASE_TEMPLATE("a backend whose reads misbehave", Backend, io::Pread, Cached, io::Mmap, test::FaultyUring,
                   CuFileToHost, CuFileToDevice, io::Auto) {
  if (!can_run<Backend>()) return;
  const test::ReadFixture fixture;
  Backend backend;

  SUBCASE("continues short reads, while nobody waits") {
    backend.open(fixture.path);
    faults().most_bytes = kib(12);
    faults().bytes_allowed = 0;
    const auto ticket = backend.submit(fixture.whole_file());
    while (faults().bytes_allowed < test::ReadFixture::content().size()) std::this_thread::yield();
    backend.wait(ticket);
    CHECK(fixture.buffer_holds_file());
  }
  SUBCASE("continues reads that end in the middle of a block") {
    backend.open(fixture.path);
    faults().most_bytes = 100001;
    CHECK(fixture.reads_whole_file(backend));
  }
  SUBCASE("retries interrupted reads") {
    backend.open(fixture.path);
    faults().interruptions = 50;
    CHECK(fixture.reads_whole_file(backend));
    CHECK(faults().interruptions == 0);
  }
  SUBCASE("names the file and offset of an error, which spoils no other read") {
    backend.open(fixture.path);
    const util::Pages page{4096};
    faults().bad_offset = mib(5) + 8192;
    const auto bad = backend.submit(fixture.whole_file());
    const auto good = backend.submit({0, mib(8), page.span()});
    CHECK_CONTAINS(test::error_of<IoError>([&] { backend.wait(bad); }),
                   fixture.path.string() + ": cannot read at offset 5251072: Input/output error");
    backend.wait(good);
    CHECK(std::memcmp(page.data(), test::ReadFixture::content().data() + mib(8), page.size()) == 0);
    faults().bad_offset = test::Faults::none;
    CHECK(fixture.reads_whole_file(backend));
  }
  SUBCASE("gives an error to one of many small reads alone") {
    backend.open(fixture.path);
    faults().bad_offset = 40 * 4096;
    std::vector<io::Ticket<Backend>> tickets;
    for (std::uint64_t offset = 0; offset < 100 * 4096; offset += 4096)
      tickets.push_back(backend.submit({0, offset, fixture.buffer.span().subspan(offset, 4096)}));
    for (std::size_t page = 0; page < tickets.size(); ++page) {
      if (page == 40) {
        CHECK_CONTAINS(test::error_of<IoError>([&] { backend.wait(tickets[page]); }), "offset 163840: Input/output");
        continue;
      }
      backend.wait(tickets[page]);
      const char* const expected = test::ReadFixture::content().data();
      CHECK(std::memcmp(fixture.buffer.data() + page * 4096, expected + page * 4096, 4096) == 0);
    }
  }
  SUBCASE("does without O_DIRECT where the first read refuses it") {
    faults().direct_error = EINVAL;
    backend.open(fixture.path);
    CHECK(fixture.reads_whole_file(backend));
    CHECK(backend.describe().find("with O_DIRECT") == std::string::npos);
  }
  SUBCASE("does without O_DIRECT once a buffer refuses it") {
    backend.open(fixture.path);
    faults().direct_error = EFAULT;
    CHECK(fixture.reads_whole_file(backend));
    CHECK(backend.describe().find("with O_DIRECT") == std::string::npos);
  }
}
