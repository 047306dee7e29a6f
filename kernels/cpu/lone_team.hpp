// One thread as the team of a row operation.
#pragma once

#include <array>
#include <cstdint>

#include "ntx/core/thread_pool.hpp"

namespace ntx::detail::cpu {

class LoneTeam {
 public:
  static std::uint32_t rank() { return 0; }
  static std::uint32_t size() { return 1; }
  static void sync() {}
  static std::uint32_t before(std::uint32_t /*number*/) { return 0; }

  template <class Task>
  static void for_each(std::uint32_t first, std::uint32_t end, const Task& task) {
    for (std::uint32_t i = first; i < end; ++i) task(i);
  }

  template <class Value>
  static void fill(float* to, std::uint32_t count, const Value& value) {
    for (std::uint32_t i = 0; i < count; ++i) to[i] = value(i);
  }

  template <class Term>
  static float sum(std::uint32_t count, const Term& term) {
    double even = 0;
    double odd = count % 2 != 0 ? term(count - 1) : 0;
    for (std::uint32_t i = 0; i + 1 < count; i += 2) {
      even += term(i);
      odd += term(i + 1);
    }
    return static_cast<float>(even + odd);
  }

  template <class Value>
  const std::uint32_t* count_bytes(std::uint32_t count, const Value& value) {
    counts_.fill(0);
    for (std::uint32_t i = 0; i < count; ++i) {
      if (const std::uint32_t byte = value(i); byte < counts_.size()) ++counts_[byte];
    }
    return counts_.data();
  }

 private:
  std::array<std::uint32_t, 256> counts_;
};

template <class Operation>
void run_rows(ThreadPool& pool, const Operation& operation) {
  const std::uint32_t parts = operation.parts();
  pool.for_each(std::size_t{operation.rows()} * parts, [&](std::size_t task, unsigned /*thread*/) {
    LoneTeam team;
    operation.run(team, task / parts, task % parts);
  });
}

}  // namespace ntx::detail::cpu
