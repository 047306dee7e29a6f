// Models and workloads for the engine's tests.
#pragma once

#include <cmath>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ntx/convert/shape.hpp"
#include "ntx/ntx.hpp"
#include "support/gpu.hpp"

namespace ntx::test {

/// A file of random weights, which lasts as long as the test program.
std::filesystem::path model_file(const std::string& type, const convert::Shape& shape = {}, std::uint32_t shards = 1);

/// Every row's logits for a text, in double precision and straight from the paper.
std::vector<float> reference_logits(const std::filesystem::path& path, std::span<const Token> tokens);

/// Keeps an engine from measuring.
inline constexpr tier::Speeds given_speeds = tier::typical_speeds;

/// On the CPU, for so many requests at once.
inline Options speculating(Speculation speculation, std::uint32_t parallel = 1) {
  return {.context = 2000,
          .threads = 1,
          .device = DeviceChoice::cpu,
          .speeds = given_speeds,
          .logit_rows = parallel,
          .speculation = std::move(speculation),
          .sequences = parallel};
}

inline std::vector<Token> some_tokens(std::size_t count, unsigned salt = 0) {
  std::vector<Token> tokens(count);
  for (std::size_t i = 0; i < count; ++i) tokens[i] = static_cast<Token>((i * i * 31 + i * 97 + salt * 13 + 5) % 500);
  return tokens;
}

/// Every token's logits, from passes of `batch` rows.
template <class Engine>
std::vector<float> all_logits(Engine& engine, std::span<const Token> tokens, std::size_t batch,
                              SequenceId sequence = 0) {
  std::vector<float> logits;
  for (std::size_t done = 0; done < tokens.size();) {
    std::vector<Row> rows;
    for (std::uint32_t position = engine.length(sequence); done < tokens.size() && rows.size() < batch;) {
      rows.push_back({tokens[done++], position++, sequence});
    }
    const std::vector<float> pass = engine.forward(rows);
    logits.insert(logits.end(), pass.begin(), pass.end());
  }
  return logits;
}

/// A prompt of several passes, some without logits, then a batch, then single tokens.
template <class Engine>
std::vector<float> workload(Engine& engine) {
  engine.truncate(0, 0);
  const auto last = engine.feed(some_tokens(21));
  std::vector<float> logits{last.begin(), last.end()};
  for (const std::size_t batch : {8, 1}) {
    const std::vector<float> more = all_logits(engine, some_tokens(batch == 1 ? 3 : 8, batch), batch);
    logits.insert(logits.end(), more.begin(), more.end());
  }
  return logits;
}

inline bool same_bits(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0 && !std::isnan(a.front());
}

inline double relative_error(std::span<const float> actual, std::span<const float> expected) {
  REQUIRE(actual.size() == expected.size());
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

}  // namespace ntx::test
