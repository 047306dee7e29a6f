#include "ntx/gguf/writer.hpp"

#include <iterator>
#include <numeric>

#include "ntx/gguf/reader.hpp"
#include "ntx/io/pread.hpp"
#include "support/support.hpp"

using namespace ntx;

namespace {

constexpr quant::Layout f32 = quant::layout_of<quant::F32>;

std::string content(const std::filesystem::path& path) {
  std::ifstream file{path, std::ios::binary};
  return {std::istreambuf_iterator<char>{file}, {}};
}

std::ptrdiff_t files_in(const test::TempFolder& folder) {
  return std::distance(std::filesystem::directory_iterator{folder.path()}, {});
}

}  // namespace

TEST_CASE("what is written is read back") {
  gguf::Metadata metadata;
  metadata.set("general.alignment", 64U);
  metadata.set("i16", std::int16_t{-5});
  metadata.set("f64", 0.1);
  metadata.set("bool", true);
  metadata.set("texts", std::vector<std::string>{"a", "", std::string{"\0b", 2}});
  metadata.set("flags", std::vector{gguf::Flag::yes, gguf::Flag::no});
  metadata.set("empty", std::vector<std::uint64_t>{});
  std::vector<float> values(3000);
  std::iota(values.begin(), values.end(), 1.0F);
  const auto bytes = std::as_bytes(std::span{values});

  const test::TempFolder folder;
  gguf::Writer writer{folder / "m.gguf", metadata, {{"a", {3}, f32}, {"b", {1000, 3}, f32}}};
  writer.write(1, 5000, bytes.subspan(5000));
  writer.write(0, 0, bytes.first(12));
  writer.write(1, 0, bytes.first(5000));
  writer.finish();

  io::Pread backend;
  const gguf::Header header = gguf::read_header(backend, folder / "m.gguf");
  CHECK(std::ranges::equal(header.metadata.entries(), metadata.entries(),
                           [](const auto& a, const auto& b) { return a.key == b.key && a.value == b.value; }));
  CHECK(header.file_sizes[0] == writer.size());
  CHECK(header.tensors[1].offset == header.tensors[0].offset + 64);
  std::vector<float> stored(values.size());
  io::read_range(backend, 0, header.tensors[1].offset, std::as_writable_bytes(std::span{stored}));
  CHECK(stored == values);
  CHECK(files_in(folder) == 1);
}

TEST_CASE("an unfinished file neither appears nor harms the one that it would replace") {
  const test::TempFolder folder;
  const auto path = folder.write("m.gguf", "old");
  {
    gguf::Writer writer{path, {}, {{"a", {2}, f32}}};
    writer.write(0, 0, std::array<std::byte, 4>{});
    CHECK_CONTAINS(test::error_of([&] { writer.write(0, 6, std::array<std::byte, 4>{}); }), "passes its end");
    CHECK_CONTAINS(test::error_of([&] { writer.finish(); }), "tensor 'a': 4 of its 8 bytes were written");
  }
  CHECK(content(path) == "old");
  CHECK(files_in(folder) == 1);
}

TEST_CASE("a link keeps pointing at the new file") {
  const test::TempFolder folder;
  std::filesystem::create_symlink(folder.write("target", "old"), folder / "link");
  gguf::Writer{folder / "link", {}, {}}.finish();
  CHECK(std::filesystem::is_symlink(folder / "link"));
  CHECK(content(folder / "target").starts_with("GGUF"));
}

TEST_CASE("the writer refuses at once what cannot work") {
  const test::TempFolder folder;
  const auto error = [](const std::filesystem::path& path, const std::vector<gguf::TensorInfo>& tensors = {}) {
    return test::error_of([&] { const gguf::Writer writer{path, {}, tensors}; });
  };
  REQUIRE(::mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_CONTAINS(error(folder / "pipe"), "not a regular file");
  CHECK_CONTAINS(error(folder.path()), "names a folder");
  CHECK_CONTAINS(error(folder / "none/m.gguf"), "none/m.gguf: cannot create");
  CHECK_CONTAINS(error(folder / "m.gguf", {{"a", {1 << 28, 1 << 28}, f32}}), "its disk has only");
  CHECK_CONTAINS(error(folder / "m.gguf", {{"a", {1}, f32}, {"a", {1}, f32}}), "appears twice");
  CHECK_CONTAINS(error(folder / "m.gguf", {{"a", {33}, {8, "Q8_0", 32, 34}}}), "not whole Q8_0 blocks");
}
