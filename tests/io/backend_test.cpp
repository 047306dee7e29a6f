// What every backend must do.
#include <cstring>
#include <random>
#include <vector>

#include "ntx/io/auto.hpp"
#include "ntx/io/read_range.hpp"
#include "support/support.hpp"

using namespace ntx;

namespace {

struct Cached : io::Pread {
  Cached() : Pread{io::PageCache::use} {}
};

std::string noise(std::size_t bytes, unsigned seed) {
  std::mt19937 random{seed};
  std::string text(bytes, '\0');
  for (char& c : text) c = static_cast<char>(random());
  return text;
}

template <class Backend>
std::string read(Backend& backend, io::FileId file, std::uint64_t offset, std::size_t bytes) {
  std::string text(bytes, '\0');
  io::read_range(backend, file, offset, std::as_writable_bytes(std::span{text}));
  return text;
}

}  // namespace

TEST_CASE_TEMPLATE("a backend", Backend, io::Pread, Cached, io::Mmap, io::Auto) {
  const test::TempFolder folder;
  const std::string content = noise(mib(9) + 123, 1);
  const auto path = folder.write("first", content);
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
    const detail::Pages buffer{detail::round_up(content.size(), 4096)};
    std::vector<io::Ticket<Backend>> tickets;
    for (std::uint64_t offset = 0; offset < kib(256); offset += 4096) {
      tickets.push_back(backend.submit({0, offset, buffer.span().subspan(offset, 4096)}));
    }
    tickets.push_back(backend.submit({0, kib(256), buffer.span().subspan(kib(256))}));
    for (; !tickets.empty(); tickets.pop_back()) backend.wait(std::move(tickets.back()));
    CHECK(std::memcmp(buffer.data(), content.data(), content.size()) == 0);
  }
  SUBCASE("reads past 4 GiB") {
    const auto sparse = folder.write("sparse", "");
    std::filesystem::resize_file(sparse, gib(4) + 5);
    std::ofstream{sparse, std::ios::app} << "beyond";
    CHECK(backend.open(sparse) == gib(4) + 11);
    CHECK(read(backend, 1, gib(4) + 5, 6) == "beyond");
  }
  SUBCASE("names the file and offset of a read that comes up short, and goes on") {
    std::filesystem::resize_file(path, 10000);
    const std::string message = test::error_of<IoError>([&] { read(backend, 0, 8192, 8192); });
    CHECK_CONTAINS(message, path.string() + ": cannot read at offset 10000: the file was truncated");
    CHECK(read(backend, 0, 100, 100) == content.substr(100, 100));
  }
  SUBCASE("names what it cannot open") {
    CHECK_CONTAINS(test::error_of<IoError>([&] { backend.open(folder / "absent"); }), "absent: cannot open: No such");
    CHECK_CONTAINS(test::error_of<IoError>([&] { backend.open(folder.path()); }), "is a folder");
  }
}

TEST_CASE("Auto uses the page cache when the model fits there, and keeps to a backend that it is given") {
  const test::TempFolder folder;
  const auto path = folder.write("file", noise(mib(1), 2));
  io::Auto automatic;
  automatic.open(path);
  automatic.prepare({.spare_ram = mib(1)});
  CHECK_CONTAINS(automatic.describe(), "through the page cache");
  CHECK(automatic.mapping(0).empty());

  io::Auto given{io::Mmap{}};
  given.open(path);
  given.prepare({.spare_ram = 0});
  CHECK(given.mapping(0).size() == mib(1));
}
