// Runs one test on every device, and moves its data there and back.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "ntx/device/device.hpp"
#include "support/support.hpp"

namespace ntx::test {

/// Sets NTX_CPU_ISA or NTX_CUDA_ISA while it lives.
class ForcedInstructionSet {
 public:
  ForcedInstructionSet(const char* variable, const char* option) : variable_{variable} {
    if (const char* value = std::getenv(variable)) before_ = value;
    ::setenv(variable, option, 1);
  }
  ForcedInstructionSet(const ForcedInstructionSet&) = delete;
  ForcedInstructionSet& operator=(const ForcedInstructionSet&) = delete;
  ~ForcedInstructionSet() { before_ ? ::setenv(variable_, before_->c_str(), 1) : ::unsetenv(variable_); }

 private:
  const char* variable_;
  std::optional<std::string> before_;
};

/// A device, and the memory that a test has taken from it.
class Rig {
 public:
  /// `kind` is "cuda", "sm_80" for that without its extras, or a CPU's instruction set.
  explicit Rig(const std::string& kind, unsigned threads = 3) : kind_{kind} {
    const ForcedInstructionSet forced{on_gpu() ? "NTX_CUDA_ISA" : "NTX_CPU_ISA", kind == "cuda" ? "" : kind.c_str()};
    device_ = on_gpu() ? detail::make_cuda_device() : detail::make_cpu_device(threads);
    device_->attach();
  }

  const std::string& kind() const { return kind_; }
  bool on_gpu() const { return kind_ == "cuda" || kind_ == "sm_80"; }
  detail::Device* operator->() const { return device_.get(); }

  /// Takes no more than the values need, so that a memory checker sees any read beyond them.
  template <class T>
  T* upload(const std::vector<T>& values) {
    if (values.empty()) return nullptr;
    const auto bytes = std::as_bytes(std::span{values});
    std::byte* const memory = memory_.emplace_back(device_->allocate(bytes.size())).get();
    device_->upload(detail::Queue::compute, memory, bytes);
    device_->finish(detail::Queue::compute);
    return reinterpret_cast<T*>(memory);
  }

  template <class T>
  std::vector<T> download(const T* from, std::size_t count) {
    std::vector<T> values(count);
    const std::size_t bytes = count * sizeof(T);
    device_->download(reinterpret_cast<std::byte*>(values.data()), bytes, reinterpret_cast<const std::byte*>(from),
                      bytes, bytes, 1);
    device_->finish(detail::Queue::compute);
    return values;
  }

  /// Memory that reads as NaN in every floating-point type.
  std::byte* poisoned(std::size_t bytes) { return upload(std::vector<std::byte>(bytes, std::byte{0xff})); }

  detail::Operand blank_operand(std::uint32_t rows, std::uint32_t width, std::uint32_t head_size = 0) {
    return {.storage = poisoned(device_->info().operand_bytes(rows, width)),
            .rows = rows,
            .width = width,
            .head_size = head_size};
  }

  /// An operand of these values: silu(64) is 64 to a float's precision.
  detail::Operand operand_of(std::vector<float> values, std::uint32_t width) {
    const auto rows = static_cast<std::uint32_t>(values.size() / width);
    for (float& value : values) value /= 64;
    const detail::Operand operand = blank_operand(rows, width);
    device_->apply_glu(
        {{upload(std::vector<float>(values.size(), 64)), rows, width, width}, {upload(values), rows, width, width}},
        operand);
    return operand;
  }

  /// The operand's floats, after checking that their padding is zero.
  std::vector<float> values_of(const detail::Operand& operand) {
    const std::vector padded = download(operand.values(0), std::size_t{operand.rows} * operand.padded_width());
    std::vector<float> values;
    std::size_t dirty_padding = 0;
    for (std::size_t i = 0; i < padded.size(); ++i) {
      if (i % operand.padded_width() < operand.width) {
        values.push_back(padded[i]);
      } else if (padded[i] != 0) {
        ++dirty_padding;
      }
    }
    CHECK(dirty_padding == 0);
    return values;
  }

  void free_memory() {
    device_->finish(detail::Queue::compute);
    memory_.clear();
  }

 private:
  std::string kind_;
  std::unique_ptr<detail::Device> device_;
  std::vector<detail::DeviceMemory> memory_;
};

inline void run_on(const char* kind, void (*test)(Rig&)) {
  std::optional<Rig> rig;
  try {
    rig.emplace(kind);
  } catch (const DeviceError& error) {
    skip_device(kind, error.what());
    return;
  } catch (const UsageError& error) {  // A build for another architecture does not know the instruction set.
    skipped_unless(false, error.what());
    return;
  }
  test(*rig);
}

using Random = std::mt19937;

inline std::vector<float> random_floats(Random& random, std::size_t count, float bound = 1) {
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution{-bound, bound}(random);
  return values;
}

template <class T>
bool same_bits(const std::vector<T>& left, const std::vector<T>& right) {
  return std::ranges::equal(std::as_bytes(std::span{left}), std::as_bytes(std::span{right}));
}

template <class T>
std::vector<T> slice(const std::vector<T>& values, std::size_t first, std::size_t count) {
  return {values.begin() + first, values.begin() + first + count};
}

struct Expected {
  double value;
  double tolerance;
};

/// One assertion, which names the first value that is wrong. NaN is always wrong.
inline void check_close(const std::vector<float>& actual, const std::vector<Expected>& expected) {
  REQUIRE(actual.size() == expected.size());
  std::size_t wrong = 0;
  std::string first;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i].value) <= expected[i].tolerance || wrong++ > 0) continue;
    first = util::concat("value ", i, " is ", actual[i], ", not ", expected[i].value, " +- ", expected[i].tolerance);
  }
  CHECK_MESSAGE(wrong == 0, first);
}

}  // namespace ntx::test

/// Each defines `function`, whose body follows and gets a `rig`, and a test case for each device that runs it.
#define CPU_TEST(function, name)                                              \
  void function(::ntx::test::Rig& rig);                                       \
  TEST_CASE("portable: " name) { ::ntx::test::run_on("portable", function); } \
  TEST_CASE("avx2: " name) { ::ntx::test::run_on("avx2", function); }         \
  TEST_CASE("avx-vnni: " name) { ::ntx::test::run_on("avx-vnni", function); } \
  TEST_CASE("avx512: " name) { ::ntx::test::run_on("avx512", function); }     \
  void function(::ntx::test::Rig& rig)

#define GPU_CASES(function, name)                                     \
  void function(::ntx::test::Rig& rig);                               \
  TEST_CASE("cuda: " name) { ::ntx::test::run_on("cuda", function); } \
  TEST_CASE("cuda sm_80: " name) { ::ntx::test::run_on("sm_80", function); }

#define GPU_TEST(function, name) \
  GPU_CASES(function, name)      \
  void function(::ntx::test::Rig& rig)

#define DEVICE_TEST(function, name) \
  GPU_CASES(function, name)         \
  CPU_TEST(function, name)
