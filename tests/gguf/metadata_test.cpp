#include "ntx/gguf/metadata.hpp"

#include "support/support.hpp"

using namespace ntx;

TEST_CASE("integers convert between types when they fit") {
  gguf::Metadata metadata{"m.gguf"};
  metadata.set("small", std::uint8_t{200});
  metadata.set("negative", std::int8_t{-3});
  metadata.set("large", std::uint64_t{1} << 40);
  CHECK(metadata.get<int>("small") == 200);
  CHECK(metadata.get<std::int64_t>("negative") == -3);
  CHECK(metadata.get<float>("small") == 200.0F);
  CHECK(test::error_of([&] { metadata.get<unsigned>("negative"); }) == "m.gguf: key 'negative': -3 is out of range");
  CHECK_CONTAINS(test::error_of([&] { metadata.find<std::uint32_t>("large"); }), "1099511627776 is out of range");
}

TEST_CASE("a missing key or a wrong type names the file, the key and the cause") {
  gguf::Metadata metadata{"m.gguf"};
  metadata.set("text", "abc");
  metadata.set("half", 0.5F);
  metadata.set("list", std::vector<float>{1, 2});
  const auto error = [](auto action) { return test::error_of<FormatError>(action); };
  CHECK_FALSE(metadata.find<int>("none"));
  CHECK_FALSE(metadata.is_array("none"));
  CHECK(metadata.is_array("list"));
  CHECK(error([&] { metadata.get<int>("none"); }) == "m.gguf: key 'none': is missing");
  CHECK_CONTAINS(error([&] { metadata.array<float>("none"); }), "is missing");
  CHECK_CONTAINS(error([&] { metadata.get<int>("half"); }), "should be an integer, but is stored as f32");
  CHECK_CONTAINS(error([&] { metadata.get<bool>("text"); }), "should be a bool, but is stored as string");
  CHECK_CONTAINS(error([&] { metadata.get<std::string>("list"); }), "stored as an array of f32");
  CHECK_CONTAINS(error([&] { metadata.array<std::int32_t>("list"); }), "should be an array of i32");
  CHECK_CONTAINS(error([&] { metadata.array<float>("half"); }), "should be an array of f32");
}

TEST_CASE("keys keep their order through replacing, erasing and copying") {
  gguf::Metadata original;
  for (const char* key : {"c", "a", "b"}) original.set(key, key);
  gguf::Metadata copy = original;
  copy.set("a", 7);
  copy.erase("c");
  copy.erase("none");
  REQUIRE(copy.entries().size() == 2);
  CHECK(copy.entries()[0].key == "a");
  CHECK(copy.get<int>("a") == 7);
  CHECK(copy.get<std::string>("b") == "b");
  CHECK(original.get<std::string>("a") == "a");
}
