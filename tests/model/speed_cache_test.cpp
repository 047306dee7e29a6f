#include "ntx/model/speed_cache.hpp"

#include "support/support.hpp"

using namespace ntx;

TEST_CASE("speeds come back exactly, under their own key") {
  const test::TempFolder folder;
  const detail::SpeedCache cache{folder / "new/folder"};
  CHECK_FALSE(cache.load("machine"));
  cache.store("machine", {.link = 1e9 / 3, .host_row = 7});
  cache.store("another", {.link = 5});
  const tier::Speeds speeds = cache.load("machine").value_or(tier::Speeds{});
  CHECK(speeds.link == 1e9 / 3);
  CHECK(speeds.host_row == 7);
}

TEST_CASE("version 1 is read, and a damaged or later entry counts as missing") {
  const test::TempFolder folder;
  const auto load = [&](std::string_view content) {
    folder.write("af63dc4c8601ec8c", content);
    return detail::SpeedCache{folder.path()}.load("a");
  };
  CHECK(load("ntx speeds 1\na\n 1 2 3 4 5 6 7\n").value_or(tier::Speeds{}).disk == 4);
  for (const char* content :
       {"", "ntx speeds 2\na\n 1 2 3 4 5 6 7\n", "ntx speeds 1\nb\n 1 2 3 4 5 6 7\n", "ntx speeds 1\na\n 1 2 3 4 5 6 7",
        "ntx speeds 1\na\n 1 -2 3 4 5 6 7\n", "ntx speeds 1\na\n 1 x\n"}) {
    CHECK_FALSE(load(content));
  }
}
